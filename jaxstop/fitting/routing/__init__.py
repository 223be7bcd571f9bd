"""Fitting a router: which stages to run, and whose answer to give."""
