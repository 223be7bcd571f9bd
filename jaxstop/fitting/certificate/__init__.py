"""Certify a policy's drop in reward, its recall or its precision, by Learn-then-Test.

`promises` states each claim, and `guarantee` tests them for one policy. `ladder` fixes the sequence
of policies to test, or `class_ladder` does from a `forecast` where a class is sought.
`learn_then_test` splits the log, runs the tests and reports the result to the goal, with any
`shortfall`.
"""
