"""Record any chain of functions, so that no call is lost or paid for twice.

`recorder` has `record`, which turns calls into traces. `calls` makes the calls that are missing,
several at a time through `concurrency`. `journal` saves each as it ends, in the form that
`saved_outputs` gives it.
"""
