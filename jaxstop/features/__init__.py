"""Compute a policy's features from raw outputs, the same way in training and in service.

`probabilities` reads a classifier's outputs and `votes` a majority vote, with `math_answers` to
compare answers as mathematics. `labels` codes categories, and `inputs` puts features in the order
that a policy reads. The adapters, the runtime and exported files all use them.

Features come from a pure step `(memory, output) → (memory, features)`, so each can depend only on
the stages so far. They use nothing but the standard library, because `export` copies them.
"""
