"""The audit: what can be known about a lane without generating, and without loading its weights."""
