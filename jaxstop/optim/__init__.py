"""Optimisers, which maximise any function `(params, key) → value` and know nothing of rollouts.

`base` has the interface and the training loop. `gradient_ascent` and `adaptive` follow gradients,
with Optax transforms that `transforms` drives. `cross_entropy` and `random_search` need no
gradient, and score populations from `candidates`. `smoothing` blurs a value for any of them.
"""
