"""Logged stages as arrays, and what can be said of a log without a policy.

`table` holds `Traces`, which readers produce and which fitting and replays consume. `padded` checks
the arrays that users make them from, and `classes` numbers their answers. `censoring` tells whether
a stopping rule cut a log short, and `audits` weights the complete instances of such a log. `waves`
regroups the samples of a vote, `thinking` the chunks of a chain, and `requests` prices both.
`outcomes` holds each instance's results under a policy, and `limits` the constraints on a second
cost. The package needs NumPy alone.
"""
