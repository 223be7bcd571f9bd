"""The parts from which families build their candidates, that is, their trained policies.

`decision_rows` is the training set that every family gets, `rules` the form of a stopping
candidate, and `pareto` the result of training. `thresholds` finds the best thresholds on any score,
among its `cut_points`. For recall and precision, `answer_rules` and `answer_thresholds` do the same
with a threshold for each answer, and `smoothing` makes a few mistakes fit to train on.

`regression` serves the value families, and `scaled_sets` and `policy_scores` those trained by
gradient. Both kinds scale their inputs by `normal_scores`.
"""
