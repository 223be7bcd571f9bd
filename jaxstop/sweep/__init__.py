"""Studies of many training runs: sweeps over settings, searches, and the random baseline.

A *study* is a sweep or a search. Its *spec* names a problem, a policy, an objective and an
optimiser, and gives each setting a value, a grid or a range. A *configuration* is one value for
every setting, and a *run* trains it from one seed. Configurations with the same problem and
objective form a *task*, within which scores can be compared.

`spec/` reads a spec, `study` loads its data, and `runs/` trains batches of runs. `run` drives a
sweep, with its `forecast` and its `growth`, and `search/` drives a search. `results` writes what
they find, with `scores`, `tables`, `winner`, `fresh_test`, `catalogue` and `plots/`. `saved/` reads
that back, `evaluation` tests one policy elsewhere, and `transfer` all of them.
`baseline` scores random policies, with `histogram`.
"""
