"""Present results to people, as sentences, charts and an HTML page.

`words` puts a policy's evidence into sentences and table rows, `charts` draws it, and `page` joins
both in one file. `histogram` draws a random baseline, and `figures` saves any figure.
"""
