"""Train every family in folds of groups, and choose among them by cross-validation.

`trainer` is what a goal talks to. `splits` makes the folds, `training` trains the families on each,
and `cross_validation` chooses a family and judges that choice.
"""
