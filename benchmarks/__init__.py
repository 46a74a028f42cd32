"""Measurements of speed, memory and rejection rates."""
