"""Raising a cascade's thresholds, so that a scan does less work and keeps its detections."""
