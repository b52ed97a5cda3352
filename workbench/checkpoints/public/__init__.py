"""The loader as public mode restricts it."""
