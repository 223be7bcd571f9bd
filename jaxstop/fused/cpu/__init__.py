"""The CPU's back end: a run to each lane of a vector, and a share of the runs to each core."""
