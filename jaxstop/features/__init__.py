"""Features of raw outputs, shared by the adapters, the runtime and exported files.

Each module is a pure step `(memory, output) → (memory, features)`, so a feature can depend only on
the stages so far. They use nothing but the standard library, because `export` copies them.
"""
