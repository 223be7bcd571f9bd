"""Measure a fitted policy: its held-out figures, their intervals, and warnings.

`measure` gathers the `evidence` that a policy file holds. It takes intervals from `estimates`,
recall and precision from `classes`, and doubts about the table from `warnings`.
"""
