"""The plots of a sweep, and the panels that a search's plots share with them.

`grids` draws a sweep's figures with the helpers in `panels`. `outputs` says which formats to write,
and is the only one that can be imported without loading Matplotlib.
"""
