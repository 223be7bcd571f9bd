"""Problems to train policies on: the mail sorter, logged tables and users' own simulators.

`mail_sorter`, `table` and `simulator` each implement `core.problem.Problem`. `check` finds the
faults in a user's problem, and `as_log` turns any problem's instances into `Traces`.
"""
