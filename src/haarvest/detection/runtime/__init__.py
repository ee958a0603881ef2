"""The runtime: the path from pixels to detections as kernels over a flat model and a workspace."""
