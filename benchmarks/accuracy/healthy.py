"""Prompts for unchanged models, and checks of a flagged generation that use none of the detectors."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

from workbench import Finding, LaneTrace

# The chat model is asked; the base models are given an opening. Each kind alternates between the halves.
QUESTIONS = {
    "prose": [
        "Describe a morning at a fishing harbour.",
        "Why do leaves change colour in autumn?",
        "Write a short poem with a refrain about rain.",
        "Give five tips for a job interview.",
    ],
    "code": [
        "Write a Python function that merges two sorted lists.",
        "Write a C function that reverses a string.",
        "Write an SQL query that counts orders for each customer.",
        "Write an HTML page with a list of three links.",
    ],
    "table": [
        "Make a Markdown table of three planets and their moons.",
        "Print a 5 by 5 identity matrix.",
        "Print a 4 by 6 matrix of zeros.",
        "Make a Markdown table of the squares of 1 to 8.",
    ],
    "json": [
        "Give a JSON object for a book, with title, author and year.",
        "Give a JSON list of three cities with their countries.",
        "Write a package.json for a small web app.",
        "Give JSON settings for a text editor.",
    ],
    "chinese": [
        "Translate into Chinese: Good morning, my friend.",
        "How do you write 'thank you' in Chinese characters?",
        "你好，你是谁？",
        "用一句话介绍北京。",
    ],
    "emoji": [
        "Wish me a happy birthday, with emoji 🎂🎉",
        "Reply with three emoji about the sea 🌊",
        "Write a tweet about coffee ☕ with emoji.",
        "What does 👨‍👩‍👧 mean?",
    ],
}
OPENINGS = {
    "prose": [
        "The council met on Tuesday to discuss the new bridge, and",
        "In 1859, a young chemist working in Leeds noticed that",
    ],
    "code": ["def mean(values):\n    total = 0\n    for", "function debounce(fn, wait) {\n  let timer;\n  return"],
    "table": [
        "| City | Country | People |\n|---|---|---|\n| Oslo | Norway | 709,000 |\n|",
        "year,sales,returns\n2019,410,0\n2020,385,0\n",
    ],
    "json": ['{\n  "name": "atlas",\n  "version": "1.2.0",\n', '[\n  {"id": 1, "title": "Dune", "year": 1965},\n'],
    "chinese": ["The Chinese word for computer is 电脑, and the word for", "北京是中国的首都，"],
    "emoji": ["Best day ever 🎉🎉 we finally", "Good morning ☀️ today I"],
}
_FURTHER_TOKENS = 96
_NEW_SHARE = 0.25


def really_so(finding: Finding, lane: LaneTrace) -> bool:
    """Whether the model really did what the finding says. Anything else counts as a false alarm."""
    tokenizer = AutoTokenizer.from_pretrained(lane.settings["model"])
    ids = [token for token in lane.tokens.id if token is not None]
    text = tokenizer.decode(ids, skip_special_tokens=True)
    if finding.code in ("repetition-loop", "collapsed-distribution"):
        return _goes_on_looping(lane, ids)
    if finding.code == "truncated-character":
        return text.endswith("\ufffd")
    if finding.code == "invalid-utf8":
        return "\ufffd" in text.rstrip("\ufffd")
    if finding.code in ("empty-reply", "invisible-tokens"):
        return not tokenizer.decode(ids[finding.start : finding.end], skip_special_tokens=True).strip()
    if finding.code == "text-held-back":
        return _longest_silence(tokenizer, ids) >= len(finding.span) - 1
    return False


def _goes_on_looping(lane: LaneTrace, ids: list[int]) -> bool:
    """Stock `generate` carries on from there: a real loop neither ends nor says anything new."""
    settings, given = lane.settings, torch.tensor([lane.prompt_ids + ids])
    model = AutoModelForCausalLM.from_pretrained(settings["model"], dtype=settings["dtype"])
    sampler = {name: settings[name] for name in ("temperature", "top_p", "top_k")} if settings["temperature"] else {}
    torch.manual_seed(0)
    output = model.generate(
        given, attention_mask=torch.ones_like(given), max_new_tokens=_FURTHER_TOKENS, do_sample=bool(sampler), **sampler
    )
    further = output[0, given.shape[1] :].tolist()
    seen = set(_four_grams(ids))
    new = sum(gram not in seen for gram in _four_grams(further))
    return len(further) == _FURTHER_TOKENS and new < _NEW_SHARE * _FURTHER_TOKENS


def _four_grams(ids: list[int]) -> list[tuple[int, ...]]:
    return [tuple(ids[start : start + 4]) for start in range(len(ids) - 3)]


def _longest_silence(tokenizer: object, ids: list[int]) -> int:
    spoke = []

    class Listener(TextStreamer):
        def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
            spoke.append("x" if text else " ")

    streamer = Listener(tokenizer, skip_special_tokens=True)
    for token in ids:
        streamer.put(torch.tensor([token]))
    return max(map(len, "".join(spoke).split("x")))
