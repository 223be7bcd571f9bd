"""Read OpenCV's cascades, run them on images, and pose them as stopping problems.

A *cascade* judges a small *window* of an image in stages. Each stage adds up its weak classifiers,
and rejects the window if that *sum* is below a threshold. The unchanged cascade is the *stock* one.

`cascade_file` reads the XML, and `images`, `folders`, `photos` and `pixels` read pictures. `stages`
has OpenCV compute the sums, which `responses` caches. `problem` trains a policy on them, and
`detector` is the result. `scan` repeats how OpenCV searches a photograph, and `mining` takes
negatives from one.
"""
