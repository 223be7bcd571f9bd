"""Reading a language model's response: its thinking, its answer and its bill."""
