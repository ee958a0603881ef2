"""The pyramid, the scan, grouping, the verifier and `Detector`."""
