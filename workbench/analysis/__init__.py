"""What a trace shows: the catalogue of findings, detectors, the comparison of two lanes, and verdicts."""
