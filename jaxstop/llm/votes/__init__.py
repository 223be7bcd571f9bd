"""Turn sampled answers into the traces of their majority vote.

`table` has `traces_from_votes`. `sample_costs` carries each question's cost of a request to it, and
`warnings` points out answers that seem to be miscounted.
"""
