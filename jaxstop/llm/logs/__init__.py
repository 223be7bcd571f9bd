"""Sampled answers from the files that people have."""
