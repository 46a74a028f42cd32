"""Linear algebra on plain arrays."""
