"""Training every family in folds of groups, and choosing among them by cross-validation."""
