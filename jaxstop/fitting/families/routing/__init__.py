"""The families of a router, which choose the stages to run and the answer to give."""
