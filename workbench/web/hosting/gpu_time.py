"""How much of a GPU's time to ask for."""

from workbench.policy.public import PLANTED, files_named
from workbench.runner import Job
from workbench.schema.limits import ZERO_GPU_S
from workbench.schema.settings import Settings

# Generous, since a run is cut at its estimate. A 7B model with an unmerged LoRA takes 0.027 s a token on an H100.
_START_S, _S_A_GB, _S_A_LANE, _S_A_TOKEN = 20, 3, 2, 0.05
# An example's checkpoint may still have to be built.
_PLANTING_S = 15
_TOKENS_IF_UNSET = 512
# A diagnosis reruns its lane about this often, mostly not to the end.
_RERUNS = 12


def gpu_seconds(job: Job, weight_bytes: int) -> int:
    """A visitor's remaining quota must cover the whole of this, so it is no larger than it has to be."""
    tokens = 0 if job.audit_only else sum(map(_tokens, job.lanes)) * job.replies
    work = len(job.lanes) * _S_A_LANE + tokens * _S_A_TOKEN
    if job.budget_s is not None:
        work = min(work * _RERUNS, job.budget_s)
    if any(name.startswith(PLANTED) for lane in job.lanes for _, name, _ in files_named(lane)):
        work += _PLANTING_S
    return min(round(_START_S + weight_bytes / 1e9 * _S_A_GB + work), ZERO_GPU_S)


def _tokens(lane: Settings) -> int:
    # No character of forced text takes more tokens than it has bytes.
    forced = len(lane.force.encode() if isinstance(lane.force, str) else lane.force or [])
    if forced:
        return min(forced, lane.max_new_tokens or forced)
    return lane.max_new_tokens or _TOKENS_IF_UNSET
