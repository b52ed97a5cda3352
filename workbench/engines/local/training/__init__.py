"""Hold a fine-tune against how it was trained: its format, its rows and its end token."""
