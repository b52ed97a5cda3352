"""Finding, auditing and loading a model's files."""
