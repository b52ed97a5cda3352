"""Cases and traces on disk."""
