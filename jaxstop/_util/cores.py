"""The number of CPU cores that this process may use, which sizes its pools of threads."""

import os


def cores() -> int:
    """Count the cores that this process may run on, which Slurm or `taskset` may have limited."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
