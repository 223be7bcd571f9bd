"""The CPU back end: a run to each lane of a SIMD vector, and a share of the runs to each core.

`lanes` chooses what the lanes hold. `printer` writes the kernel, with the vector instructions of
`vectors` and the row loads that `rows` finds. `kernel` does those in turn, and `program` compiles
the result and runs it on threads.
"""
