"""Files that are written whole or not at all, and that carry a format version."""
