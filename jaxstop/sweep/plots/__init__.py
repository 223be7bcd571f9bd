"""A study's plots. `grids` draws a sweep's, and `searches` a search's, with the shared `panels`.

They draw from the plain data of `views`, and import no JAX, so `drawing` can run them in a second
process. `outputs` is the user's choice of formats.
"""
