"""Features of raw outputs, shared by the adapters, the runtime and exported files.

Features come from a pure step `(memory, output) → (memory, features)`, so each can depend only on
the stages so far. They use nothing but the standard library, because `export` copies them.
"""
