"""Small private helpers that know nothing of stopping, and that any package may import.

`backend` and `cores` describe the machine, and `workers` runs threads on it. `floats` converts
users' numbers, and `importing` loads their code. `node` makes dataclasses into pytrees, and
`threefry` is the random generator. `advice` and `progress` serve messages. None imports JAX.
"""
