"""Statistics on plain arrays: errors of grouped means, hypothesis tests and logistic regression.

`groups` gives cluster-robust standard errors. `betting` and `paired_test` are the two tests behind
a certificate, and `logistic` fits the models of the OpenCV tools. This file imports nothing, so
that the runtime can use `groups` with NumPy alone.
"""
