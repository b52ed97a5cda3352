"""What a reply's text may hold besides words: special tokens written out, and characters that show nothing."""

import re

SPECIAL_TOKEN = re.compile(
    r"<[|｜][^<>\s]{1,40}[|｜]>|</?s>|<(?:unk|pad|bos|eos|mask|unused\d+|extra_id_\d+|(?:start|end)_of_turn)>"
    r"|\[(?:PAD\d*|UNK|CLS|SEP|MASK|control_\d+)\]"
)
TURN_END = re.compile(
    r"<\|(?:im_end|eot_id|endoftext|end_of_text|end|end_of_turn|END_OF_TURN_TOKEN)\|>"
    r"|<｜end▁of▁sentence｜>|<end_of_turn>|<eos>|</s>"
)
TURN_START = re.compile(
    r"<\|(?:im_start|start_header_id|user|assistant|system|START_OF_TURN_TOKEN)\|>"
    r"|<｜(?:User|Assistant)｜>|<start_of_turn>|\[INST\]"
)
# No tokenizer is meant to spell these out in pieces.
_CONTROL_MARKERS = re.compile(r"<[|｜][^\s<>|｜]{1,40}[|｜]>|</?s>|<(?:start_of_turn|end_of_turn|bos|eos)>")
# Zephyr and Llama 2 were trained with these as plain text, so they count only in a foreign template.
PLAIN_MARKERS = re.compile(r"<\|(?:system|user|assistant)\|>|\[/?INST\]|<</?SYS>>")
# A template that was escaped once too often writes a backslash and an "n" after its markers and roles.
ESCAPED_BREAK = re.compile(r"(?:[|｜]>|_turn>|\b(?:user|assistant|system|model))\\n")
# Control and format characters: the inside of a character class.
ZERO_WIDTH = "\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufeff"

_VISIBLE = re.compile(rf"[^\s{ZERO_WIDTH}]")


def is_blank(text: str) -> bool:
    return not _VISIBLE.search(text)


def is_in_code(text: str, at: int) -> bool:
    """Inside a Markdown fence, or between backticks."""
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return bool(text.count("```", 0, at) % 2 or line.replace("```", "").count("`") % 2)


def leaves_a_fence_open(text: str) -> bool:
    return text.count("```") % 2 == 1


def control_markers(text: str) -> list[str]:
    return [each for each in dict.fromkeys(_CONTROL_MARKERS.findall(text)) if not PLAIN_MARKERS.fullmatch(each)]
