"""Detectors, one file a family. They read the trace and nothing else."""
