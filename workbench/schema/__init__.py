"""The data: cases, settings, traces and their records, limits and errors."""
