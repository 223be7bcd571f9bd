"""Read sampled answers from the logs that people already have.

`read` has `read_votes`, which recognises a file and calls its reader: `batches`, `inspect_logs`,
`lm_eval` or, for any other JSON Lines, `keyed`. Each yields the `Line`s of `lines`. `truths` reads
right answers from a second file.

To add a format, write a `LogFormat` in a new file and put it in `read.FORMATS`.
"""
