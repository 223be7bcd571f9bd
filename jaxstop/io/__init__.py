"""Reading and writing users' tables, and downloading data.

`formats/` turns the bytes of any file into named columns. `trace_table` turns those into `Traces`,
with the help of one small reader for each optional kind of column, and `write` is its inverse.
Nothing here needs JAX.
"""
