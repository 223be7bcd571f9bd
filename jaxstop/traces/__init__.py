"""Logged stages as arrays, and what can be said of a log without a policy. It needs NumPy alone."""
