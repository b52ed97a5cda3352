"""How much the workbench accepts."""

MAX_LANES = 8
MAX_NEW_TOKENS = 16_384
MAX_CASE_BYTES = 16 * 2**20
# Eight full lanes save as about 25 MiB, and as several times that once pretty-printed.
MAX_TRACE_BYTES = 256 * 2**20
# The default time for all of one Diagnose's experiments.
DIAGNOSIS_BUDGET_S = 600
