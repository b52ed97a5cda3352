"""What the comparison with a reference says about a lane."""

from collections.abc import Iterator

from workbench.analysis.catalogue import DIFFERS_FROM_REFERENCE
from workbench.analysis.kind import detector
from workbench.schema.reference import Against
from workbench.schema.trace import Finding, LaneTrace, Trace
from workbench.text.display import counted

# A wrong norm epsilon makes a gap of this size.
HIDES_A_FAULT = 0.02


@detector
def differs_from_reference(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    if not (against := lane.against):
        return
    root = next(iter(against.mattering), None)
    yield DIFFERS_FROM_REFERENCE.at(
        lane,
        None,
        differs_message(against),
        label=f"differs in its {root.stage}" if root else "differs from the reference",
        severity="error" if against.is_fault else "note",
        reference=against.reference,
        **{
            name: round(value, 4)
            for name in ("gap", "allowed", "agreement", "kl")
            if (value := getattr(against, name)) is not None
        },
    )


def differs_message(against: Against) -> str:
    if against.failure:
        return f'It could not be compared with "{against.reference}": {against.failure}.'
    if against.mattering:
        return f"{against.mattering[0].what} {figures(against)}"
    return f"{figures(against)} {_about_rounding(against)}"


def is_open(against: Against) -> bool:
    """Whether a fault could hide in what was not observed."""
    if against.remaining is None or any(each.matters is None for each in against.differences):
        return True
    is_unseen = any(each.name == "weights" and each.state == "not observed" for each in against.stages)
    return is_unseen and (against.remaining > HIDES_A_FAULT or not against.from_logprobs)


def figures(against: Against) -> str:
    if against.gap is None:
        return f'No logprobs could be held against "{against.reference}".'
    what = "The gap to" if against.from_logprobs else "Judged by the picks alone, the gap to"
    kl = "" if against.kl is None else f", KL {against.kl:.2g}"
    start = f" It starts at position {against.starts_at:,}." if against.starts_at else ""
    return (
        f'{what} "{against.reference}" is {against.gap:.3f} nats over {counted(against.tokens, "token")} '
        f"(same top token {against.agreement or 0:.0%}{kl}).{start}"
    )


def _about_rounding(against: Against) -> str:
    left, allowed = against.remaining, against.allowed
    asked = (
        f"The case asked for another {' and '.join(f'`{name}`' for name in against.asked)}. " if against.asked else ""
    )
    if left is None or allowed is None:
        return f"{asked}Whether the model differs was not observed."
    rest = f"{asked}Without that, the gap is {left:.3f}." if asked else ""
    if left > allowed:
        return f"{rest} Rounding ({against.rounding}) explains at most {allowed:.3f}.".strip()
    if any(each.matters is None for each in against.differences):
        untested = next(each for each in against.differences if each.matters is None)
        return f"{rest} {untested.what} What that does could not be tested.".strip()
    if layout := next((each for each in against.differences if each.only_layout), None):
        return f"{rest} {layout.what} That explains it, and the reply is the same.".strip()
    if left > (against.allowed_unquantized or allowed):
        return (
            f"{rest} Quantization could explain that, and 16 bits could not. The server does not tell which it has, so "
            "rounding cannot be told from a fault."
        ).strip()
    if is_open(against):
        return (
            f"{rest} Rounding ({against.rounding}) can explain that, but could also hide a fault of that size.".strip()
        )
    return f"{rest} Rounding ({against.rounding}) explains it.".strip()
