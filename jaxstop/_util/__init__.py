"""Small private helpers that know nothing of stopping, and that any package may import."""
