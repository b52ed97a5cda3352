"""GGUF files as checkpoints: their header, their config and tokenizer, and their tensors."""
