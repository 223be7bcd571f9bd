"""A study's spec: read, checked, and turned into the configurations to run."""
