"""Detectors, one file a family. Every file here is imported, and its `@detector` functions are run."""
