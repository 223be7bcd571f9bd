"""Training and scoring batches of runs, and keeping them in a study's folder.

`one_run` has the pure functions of a single run. `runner` maps them, through `xla_batch` or the
fused engine, which on a GPU is `fused_batch`. `checks` refuses a bad configuration first. `folder`
and `checkpoint` save finished and unfinished batches, and `written` notes the results that are
there. `programs` and `jaxpr_digest` hash a user's code, so that a folder is never resumed with
another version of it. `budget` counts the episodes in a step.
"""
