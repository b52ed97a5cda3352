"""Diagnosing a lane against its reference."""
