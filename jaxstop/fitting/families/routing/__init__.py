"""The families of a router, which choose the stages to run and the answer to give.

`simple` has the single stage and the chain of thresholds, and `value` the regression. `routes`
holds what they share.
"""
