"""What the workbench reads: cases, traces, pasted issues and evaluation results."""
