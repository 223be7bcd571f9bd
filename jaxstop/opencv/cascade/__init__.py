"""OpenCV's cascades as stopping problems."""
