"""A trace, laid out for people."""
