"""From sampled answers to the traces of their majority vote."""
