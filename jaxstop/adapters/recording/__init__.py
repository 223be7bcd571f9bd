"""Recording any chain of functions, so that no call is lost or paid for twice."""
