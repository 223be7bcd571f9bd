"""Statistics on plain arrays: errors of grouped means, hypothesis tests and logistic regression.

`groups` gives cluster-robust standard errors, and `intervals` makes intervals of them.
`betting` and `paired_test` are the two tests behind a certificate. This file imports nothing, so
that the runtime can use `groups` and `logistic` with NumPy alone.
"""
