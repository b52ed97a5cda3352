"""What the page may ask of the server. Each function with `@call` answers with plain data, or with a file."""
