"""The transformers engine, and the only importer of torch."""
