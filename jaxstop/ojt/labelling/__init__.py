"""A table labelled by an agent and a person together: what `jaxstop label` does."""
