"""What a run may use: remote code, keys, and the rules of public mode."""
