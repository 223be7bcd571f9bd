"""The GPU back end: one CUDA kernel, in which a team of threads keeps a run from start to end.

A *team* is the 1 to 256 threads that share a run, and its *width* is their number.

In reading order: `printer` writes the kernel, `threads` its barriers and reductions, and `memory`
places its arrays. `kernel` chooses the team's width by the estimates in `costs`, and launches
through `ffi`. A `device` is either a real `card`, which takes `ptx`, or the `emulator`. `verdict`
decides whether to trust it.
"""
