"""The wild bootstrap."""
