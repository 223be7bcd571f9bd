"""A finished study as data: its tables, any run's policy, and plots, with nothing trained again.

`study` has the public `load_study`. `older` supplies what a folder from before the catalogue lacks.
"""
