"""Instrument strength, and tests that are valid however weak the instruments are."""
