"""Label a table with an agent and a person together, as `jaxstop label` does.

`table` is the entry. `embedding` turns rows into points, and `session` takes an `Apprentice`
through them. `interview` asks the person, and `answers` saves what they type. None needs JAX.
"""
