"""Stop a model's thinking part way, ask for the answer so far, and let it go on.

`thought` is one chain's requests and stages, for recording and for serving alike. `recording` turns
many of them into traces.
"""
