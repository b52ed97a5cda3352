"""Diagnose a trace's faults, the gravest first."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from workbench.case import Case
from workbench.conclusions import Diagnosis, Experiment
from workbench.diagnosis.advice import HEADLINES, in_your_tool
from workbench.diagnosis.changes import PICKED, Subject
from workbench.diagnosis.decoder import tried_decoder
from workbench.diagnosis.defects import cause_in_audit, defects_behind
from workbench.diagnosis.flip import examine_flip, sound_neighbour
from workbench.diagnosis.lab import Context, Lab, StoppedError, faults_of, lane_settings
from workbench.diagnosis.locate import Location, locate
from workbench.diagnosis.root import Candidate, candidates
from workbench.diagnosis.search import Search
from workbench.engines.events import OnProgress
from workbench.errors import WorkbenchError
from workbench.findings.catalogue import KINDS
from workbench.runner import stream
from workbench.trace import Finding, Trace


def diagnose(case: Case, *, trust_remote_code: bool = False) -> Trace:
    """Run the case, then find the cause of each error and warning by experiment."""
    *_, trace = run_and_diagnose(case, trust_remote_code=trust_remote_code)
    return trace


def run_and_diagnose(
    case: Case,
    *,
    trust_remote_code: bool = False,
    about: str | None = None,
    on_progress: OnProgress = lambda _: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Iterator[Trace]:
    def attempt(audit_only: bool) -> Iterator[Trace]:
        return stream(
            case,
            trust_remote_code=trust_remote_code,
            about=about,
            audit_only=audit_only,
            on_progress=on_progress,
            should_stop=should_stop,
        )

    try:
        for trace in attempt(audit_only=False):
            yield trace
    except WorkbenchError:
        # Files that cannot be loaded still have a cause, if the audit can name it.
        *_, trace = attempt(audit_only=True)
        if not any(finding.severity == "error" for finding in trace.findings):
            raise
        yield trace
    yield from add_diagnoses(
        trace, trust_remote_code=trust_remote_code, on_progress=on_progress, should_stop=should_stop
    )


def add_diagnoses(
    trace: Trace,
    only: tuple[str, str] | None = None,
    *,
    trust_remote_code: bool,
    on_progress: OnProgress,
    should_stop: Callable[[], bool],
) -> Iterator[Trace]:
    """Yield the trace after each diagnosis. `only` is a lane's name and a finding's code."""
    context, labs = Context(trust_remote_code, on_progress, should_stop), dict[str, Lab]()
    faults = [each for each in trace.findings if each.severity != "note" and only in (None, (each.lane, each.code))]
    # What the reader saw goes first, since it may account for what the audit found.
    faults.sort(key=lambda each: cause_in_audit(each) is not None)
    with suppress(StoppedError):
        for fault in faults:
            name = fault.lane or ""
            if any(each.lane == name and fault.code in (each.finding, *each.explains) for each in trace.diagnoses):
                continue
            lab = labs.setdefault(name, Lab(lane_settings(trace, name), context))
            order = [(each.lane, each.code) for each in trace.findings]
            found = [*trace.diagnoses, _diagnose(trace, fault, lab)]
            trace.diagnoses = sorted(found, key=lambda each: [*order, key := (each.lane, each.finding)].index(key))
            yield trace


def _diagnose(trace: Trace, fault: Finding, lab: Lab) -> Diagnosis:
    lane = next(each for each in trace.lanes if each.name == fault.lane)
    subject = Subject(fault, lane, lab.settings, str(trace.environment.get("gpu") or ""))
    faults = faults_of(trace, lane.name)
    search, defects = Search(subject, lab, {each.code for each in faults}), defects_behind(subject, faults)
    result = Diagnosis(lane=lane.name, finding=fault.code)
    location = None
    if trace.audit_only:
        search.log.append(Experiment(name="every experiment", outcome="skipped", detail="the lane cannot be loaded"))
    else:
        result.repeats = shown, runs = search.repeat()
        if shown < runs:
            same = "with other seeds" if search.by_chance else "with nothing changed"
            result.explanation.append(f"The fault showed in {shown} of {runs} runs {same}.")
        if shown < runs and not search.by_chance:
            why = "the fault does not repeat, so a change could seem to remove it by luck"
            search.log.append(Experiment(name="every change", outcome="skipped", detail=why))
            return _finished(result, search)
        location = locate(subject, lab)
        search.singles()
        if not any(each.is_fix for each in search.cures) and not candidates(subject, [], defects, None):
            search.pairs()
    _conclude(result, subject, candidates(subject, search.cures, defects, location), location)
    result.explains = [each.code for each in faults if each.code != fault.code and _accounts_for(result, each, search)]
    if not search.by_chance:
        _add_trigger(result, trace, search)
    if result.cause == "streamer":
        _add_decoder(result, subject, lab)
    return _finished(result, search)


def _conclude(result: Diagnosis, subject: Subject, found: list[Candidate], location: Location | None) -> None:
    if location:
        result.where = location.where
        result.explanation.append(location.sentence)
    if not found:
        return
    root = found[0]
    result.cause = root.cause
    if root.defect:
        result.where = root.defect.where or result.where
        result.explanation.insert(0, root.defect.finding.message)
    elif root.cure:
        titles = " together with ".join(f'"{change.title}"' for change in root.cure.changes)
        result.explanation.insert(0, f"The fault is there unchanged, and gone under {titles}.")
    causes = [change.cause for each in found if each.cure for change in each.cure.changes]
    result.other_causes = [cause for cause in dict.fromkeys(causes) if cause != root.cause]
    for other in found[1:]:
        if other.cure and other.cause != root.cause:
            title = " with ".join(change.title for change in other.cure.changes)
            result.explanation.append(f'"{title}" removes it too, but the root is {root.cause}: {root.why}.')
    fixes = [each.cure for each in found if each.cure and each.cure.is_fix and each.cause == root.cause]
    # A setting that hides what broken files do is not their fix, but one for a sound adapter's habits is.
    if not root.defect:
        fixes += [each.cure for each in found if each.cure and each.cure.is_fix]
    if fixes:
        result.fix, result.verified = fixes[0].overrides, fixes[0].trial.is_whole
        result.advice = in_your_tool(result.fix, subject.gpu)
    elif root.defect:
        result.advice = [f"No setting mends this. {KINDS[root.defect.finding.code].next_step}"]
    else:
        result.advice = ["No setting that was tried mends this. Go back to an earlier checkpoint of the adapter."]


def _accounts_for(result: Diagnosis, other: Finding, search: Search) -> bool:
    """Whether something that the audit found is this same fault, seen from the other side."""
    if cause_in_audit(other) != result.cause:
        return False
    mended = next((cure.trial for cure in search.cures if cure.overrides == result.fix), None)
    return other.message in result.explanation or (mended is not None and not mended.shows(other.code))


def _add_trigger(result: Diagnosis, trace: Trace, search: Search) -> None:
    subject = search.subject
    can_flip = subject.code in PICKED | {"nonfinite-logits", "lane-failed"} and result.cause != "padding"
    if not can_flip or not (sound := sound_neighbour(trace, subject.lane, subject.code)):
        return
    from workbench.engines.local.engine import prompt_counter

    flip = examine_flip(search, trace, sound, prompt_counter(subject.given, search.lab.context.trust_remote_code))
    result.trigger, result.smallest_prompt = flip.trigger, flip.smallest
    result.explanation += flip.sentences
    if result.cause == "undetermined" and flip.trigger:
        result.cause = flip.trigger
        result.advice = result.advice or [
            "Rewording avoids it but does not mend it. Report the smallest prompt to the model's maker."
        ]


def _add_decoder(result: Diagnosis, subject: Subject, lab: Lab) -> None:
    from workbench.engines.local.engine import stock_tokenizer

    ids = [token for token in subject.lane.tokens.id if token is not None]
    if tried := tried_decoder(stock_tokenizer(subject.given, lab.context.trust_remote_code), ids):
        result.decoder, longest = tried
        tested = f"On these {len(ids):,} tokens it gave the exact text, and waited for at most {longest}."
        result.advice.insert(0, f"Stream through the decoder below. {tested}")


def _finished(result: Diagnosis, search: Search) -> Diagnosis:
    result.experiments = search.log
    result.headline = HEADLINES[result.cause] + (
        f" in {result.where}" if result.where and result.cause != "undetermined" else ""
    )
    if result.cause == "undetermined":
        stayed = [each.name for each in search.log if each.outcome == "fault stays" and each.change]
        result.explanation.append(f"Ruled out: {'; '.join(stayed)}." if stayed else "Nothing could be ruled out.")
        if search.subject.was_forced:
            result.explanation.append("The faulty tokens were forced, so what first produced them was not observed.")
    return result
