"""Functions of a fit: effects, diagnostics and sensitivity."""
