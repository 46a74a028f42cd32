"""Fitting one regression under many assignments at a time."""
