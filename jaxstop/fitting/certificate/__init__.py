"""Certify that a policy loses at most so much reward, by Learn-then-Test.

`guarantee` states the claim, and tests it for one policy. `ladder` fixes the sequence of policies
to test. `learn_then_test` splits the log, runs the tests and reports the result to the `MaxDrop`
goal.
"""
