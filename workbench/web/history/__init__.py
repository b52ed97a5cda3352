"""Every run, diagnosis and test, kept as a plain trace."""
