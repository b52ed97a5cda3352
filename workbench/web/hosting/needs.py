"""What a job will run, read from its arguments before it starts."""

from dataclasses import dataclass
from functools import partial

from workbench.inputs.cases import build_case
from workbench.policy.access import Access
from workbench.policy.public import PLANTED, files_named
from workbench.runner import Job
from workbench.schema.case import Case, Settings
from workbench.schema.limits import ZERO_GPU_S
from workbench.schema.trace import Trace

# Generous, since a run is cut at its estimate. A 7B model with an unmerged LoRA takes 0.027 s a token on an H100.
_START_S, _S_A_GB, _S_A_LANE, _S_A_TOKEN = 20, 3, 2, 0.05
# An example's checkpoint may still have to be built.
_PLANTING_S = 15
_TOKENS_IF_UNSET = 512
# A diagnosis reruns its lane about this often, mostly not to the end.
_RERUNS = 12


@dataclass(frozen=True)
class Needs:
    lanes: list[Settings]
    access: Access
    audit_only: bool = False
    budget_s: float | None = None

    @property
    def only_servers(self) -> bool:
        return bool(self.lanes) and all(lane.endpoint for lane in self.lanes)

    @property
    def models(self) -> list[Settings]:
        return [lane for lane in self.lanes if lane.model and not lane.endpoint]

    def admit(self) -> None:
        """Refuse at once what would be refused after the wait."""
        if self.access.public:
            for lane in self.lanes:
                self.access.public.admit(Case.model_validate(lane.model_dump()))

    def gpu_seconds(self, weight_bytes: int) -> int:
        """A visitor's remaining quota must cover the whole of this, so it is no larger than it has to be."""
        tokens = 0 if self.audit_only else sum(map(_tokens, self.lanes))
        work = len(self.lanes) * _S_A_LANE + tokens * _S_A_TOKEN
        if self.budget_s is not None:
            work = min(work * _RERUNS, self.budget_s)
        if any(name.startswith(PLANTED) for lane in self.lanes for _, name, _ in files_named(lane)):
            work += _PLANTING_S
        return min(round(_START_S + weight_bytes / 1e9 * _S_A_GB + work), ZERO_GPU_S)


def needs_of(job: Job) -> Needs:
    """A job is a `partial` on a case, or on a trace and lane names, of which the last is the one that runs."""
    if not isinstance(job, partial) or not job.args:
        return Needs([], Access())
    subject, *rest = job.args
    if isinstance(subject, Trace):
        subject = build_case(subject.case, "The trace's case")
    lanes = subject.resolved() if isinstance(subject, Case) else {}
    given = (each[0] if isinstance(each, tuple) else each for each in rest)
    named = [lanes[each] for each in given if isinstance(each, str) and each in lanes]
    options = job.keywords
    access = options.get("access") or Access()
    return Needs(named[-1:] or list(lanes.values()), access, options.get("audit_only", False), options.get("budget_s"))


def _tokens(lane: Settings) -> int:
    # No character of forced text takes more tokens than it has bytes.
    forced = len(lane.force.encode() if isinstance(lane.force, str) else lane.force or [])
    if forced:
        return min(forced, lane.max_new_tokens or forced)
    return lane.max_new_tokens or _TOKENS_IF_UNSET
