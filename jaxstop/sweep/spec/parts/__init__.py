"""The kinds of problem, policy, objective and optimiser that a spec can name.

`problems`, `policies`, `objectives` and `optimizers` each serve one section, through the same three
functions: `names` lists the built-in kinds, `named` looks one up, and `own` makes a kind of a
user's code. The module `own` has the helpers for that.
"""
