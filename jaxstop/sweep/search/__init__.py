"""Hyperparameter search: batches of trials, proposed near the best and thinned by halving.

A *trial* is one configuration, held as a *point* of the `space`. Trials that share a compilation
have one *shape*. A *round* trains some trials further, or on more seeds.

`tuning` has the public `tune`, and `rounds` its loop. That takes a shape from `shapes`, points from
`sampler`, and the trials that go on from `halving`. `trials` keeps their scores as arrays, and
`journal` stores the rounds. `results` writes what was found, with the final `runs`, the winner's
`retraining`, the `importance` of each setting, and an `optuna_file`.
"""
