"""Files that are written whole or not at all, and that carry a format version.

`files` reads and atomically writes bytes, by way of the temporary files of `scratch`. `documents`
adds versioned JSON, and `append_log` versioned JSON lines. `records`, `trees` and `values` convert
between JSON and typed records, pytrees of arrays and Python values.
"""
