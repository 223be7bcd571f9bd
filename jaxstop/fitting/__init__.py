"""Fit a policy to a table of traces, and measure the evidence for it.

`fit` is the entry. A goal, from `goals/`, says what is wanted, and a mode, from `modes/`, what kind
of decision is learned. Each of the mode's `families/` trains to a Pareto front of `candidates/`,
from which one of the `criteria` picks. `selection/` chooses the family by cross-validation, and
`certificate/` tests what is promised. `evidence/` then measures the result, with intervals from
`group_sums` and curves from `frontier`. `checks` and `leaks` look for a table that cannot be used.
"""
