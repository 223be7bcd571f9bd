"""Hyperparameter search: Optuna proposes settings, and successive halving trains the best."""
