"""`python -m jaxstop` runs the command."""

from jaxstop.cli import main

main()
