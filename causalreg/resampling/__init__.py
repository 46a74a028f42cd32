"""Random assignment, and inference by resampling."""
