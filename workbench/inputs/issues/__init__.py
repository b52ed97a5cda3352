"""A pasted report as a case to review. Nothing here runs the report's code, or reads a file, a variable or a host."""
