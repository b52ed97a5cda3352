"""Checkpoints that were saved quantized."""
