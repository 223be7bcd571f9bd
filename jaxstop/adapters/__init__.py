"""Trace tables from what people already have."""
