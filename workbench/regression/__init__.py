"""A test: many prompts in every lane, each reply judged by the detectors and by what is expected."""
