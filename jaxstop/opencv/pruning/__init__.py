"""Raising a cascade's thresholds, so that a scan does less work and keeps its detections.

`prune` is the entry. `survey` records the windows of photographs, `gates` makes short new stages,
and `search` finds thresholds for a given risk. `calibration` sets that risk by cross-validation.
`evidence` then measures the result in OpenCV, and `picture` draws it.
"""
