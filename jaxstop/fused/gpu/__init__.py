"""The GPU's back end: one CUDA kernel, in which a team of threads keeps a run from start to end.

In reading order: `printer` writes the kernel, `threads` its barriers and totals, and `memory` its
arrays. `kernel` chooses the team's width by its `costs`, and calls it through `ffi`. The `device`
is a `card`, which takes `ptx`, or the `emulator`, and `verdict` decides whether to trust it.
"""
