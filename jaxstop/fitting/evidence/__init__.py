"""Measure a fitted policy: its held-out figures, their intervals, and warnings.

`measure` gathers the `evidence` that a policy file holds. It takes intervals from `estimates`, and
doubts about the table from `warnings`, which uses `leaks`.
"""
