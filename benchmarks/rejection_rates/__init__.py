"""Simulated rejection rates of the default tests. See ``__main__`` for usage."""
