"""A study's plots. `grids` draws a sweep's, `searches` a search's, and `chosen` a user's choice.

They share `lines` and `panels`, draw from the plain data of `views`, and import no JAX. So
`drawing` can run them in a second process. `outputs` is the user's choice of formats.
"""
