"""OpenCV's cascades of classifiers: as stopping problems, and made faster by pruning."""
