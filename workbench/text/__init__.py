"""From tokens to bytes to the text that a reader sees."""
