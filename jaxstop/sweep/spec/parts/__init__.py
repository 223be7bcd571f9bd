"""The kinds of problem, policy, objective and optimiser that a spec can name."""
