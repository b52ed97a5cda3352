"""Find the broken replies in an evaluation's output."""
