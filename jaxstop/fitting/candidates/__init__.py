"""What the families are built from: a training set, stopping rules, and their Pareto front."""
