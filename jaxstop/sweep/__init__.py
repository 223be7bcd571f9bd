"""Studies over many policies and many training runs."""
