"""Hyperparameter search: Optuna proposes settings, and successive halving trains the best.

`tuning` has the public `tune`. It asks `trials` for each batch of proposals, trains them with
`halving`, and draws the search with `plots`.
"""
