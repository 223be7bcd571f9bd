"""Measuring a fitted policy: held-out figures, their intervals, and warnings."""
