"""Present results to people, as sentences, charts and an HTML page.

`words` and `tables` put a policy's evidence into text, with `numbers`. `charts` draws it, and
`page` joins them in one file. `histogram` draws a random baseline, and `figures` saves any figure.
"""
