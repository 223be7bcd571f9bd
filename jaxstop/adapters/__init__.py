"""Make trace tables from the models and functions that people already have.

`probabilities` takes the outputs of a cascade or an early-exit model. `boosting` cuts a boosted
classifier into stages, through the common form in `ensembles`. `recording/` runs any chain of
functions and logs it. None needs JAX.
"""
