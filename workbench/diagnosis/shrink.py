"""The smallest prompt that still has the fault."""

from workbench.analysis.catalogue import NONFINITE_LOGITS
from workbench.diagnosis.search import Search
from workbench.diagnosis.trials import horizon
from workbench.schema.diagnosis import Experiment

# Shrinking gets about this many generated tokens in all, spread over its runs.
_SHRINKING_TOKENS, _FEWEST_RUNS, _MOST_RUNS = 200, 3, 16


def shrink_prompt(search: Search) -> dict[str, str] | None:
    """Drop ever smaller runs of words for as long as the fault stays and the budget lasts."""
    given, finding = search.runner.settings, search.fault.finding
    if given.messages:
        search.skip("shorter prompts", "a conversation is not shrunk")
        return None
    kept = {name: text for name in ("prompt", "system") if (text := getattr(given, name))}
    runs = budget = min(max(_SHRINKING_TOKENS // horizon(finding), _FEWEST_RUNS), _MOST_RUNS)
    # A prompt that fails later than the lane's own is of no use, so no token after that one is made.
    cap = {"max_new_tokens": finding.span.start + 1} if search.fault.kind is NONFINITE_LOGITS else {}
    for name in kept:
        # Text without spaces, such as Chinese, shrinks by characters.
        joiner = " " if " " in kept[name] or kept[name].isascii() else ""
        words = kept[name].split(" ") if joiner else list(kept[name])
        size, start = max(len(words) // 2, 1), 0
        while runs and size and len(words) > 1:
            fewer = words[:start] + words[start + size :]
            runs -= 1
            shorter = {**kept, name: joiner.join(fewer), **cap}
            if fewer and search.shows(search.runner.run("a shorter prompt", shorter, finding)):
                words, kept[name] = fewer, joiner.join(fewer)
            else:
                start += size
            if start >= len(words):
                size, start = size // 2, 0
    if kept:
        detail = f"the smallest that still fails, of {budget - runs} tried"
        search.log.append(Experiment(name="shorter prompts", change=dict(kept), outcome="fault stays", detail=detail))
    return kept or None
