"""Where runs execute: on XLA or on the fused engine, and on which devices and hosts.

A *run* is one call of a function that is mapped over a batch, such as one seed's training. `runs`
chooses the engine, and `fused_runs` calls `jaxstop.fused`. `tracing` tells traced code which engine
it is for. `devices` shards a batch, and `memory` measures one. `gpus` and `mpi` read a process's
place in a cluster from its environment. `known` finds the library's own kernels with no tracing.
"""
