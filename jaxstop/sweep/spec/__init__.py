"""A study's spec: read, checked, and turned into the configurations to run.

`toml_file` reads the document, and `sections` checks it into the `Spec` of `settings`, with the
typed records of `records` and `parts/` and the grids and ranges of `values`. `configurations` is a
table of `columns`, and a `plan` is that of a sweep. `recipe` builds one configuration's objects,
and `units` scales its objective. `fingerprint` hashes a user's objects.
"""
