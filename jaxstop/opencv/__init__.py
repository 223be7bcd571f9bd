"""Use OpenCV's cascades of classifiers as stopping problems, and make them faster by pruning.

`cascade/` reads a cascade, runs it on images and learns new thresholds from labelled crops.
`pruning/` builds on that to speed up a scan of whole photographs, with no labels.
"""
