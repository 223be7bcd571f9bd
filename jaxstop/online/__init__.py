"""Learning inside a live system, from only the stages that ran and the reward that came.

`learner` has the public `OnlineLearner`. `records` holds what it keeps of each instance and the
estimator that it climbs, and `state_file` saves and restores it.
"""
