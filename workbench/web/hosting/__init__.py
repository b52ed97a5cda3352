"""Serving several people: the owner's settings, the queue, the GPU's process and the budgets."""
