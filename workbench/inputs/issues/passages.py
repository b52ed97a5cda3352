"""What the readers of formats left, as paragraphs and blocks, each with the line that introduces it."""

import re
from dataclasses import dataclass, field
from itertools import islice

from workbench.inputs.issues.paste import TAKEN, Paste
from workbench.text.fences import fences_in

_HEADING = re.compile(r"#{2,6} .*|# \w+ [Bb]ehaviou?r *|\*\*[^*]{1,60}\*\*:?[ \t]*|<summary>.*")
_INTRODUCES = re.compile(r"[:：][*_ ]*$")
_MARKUP = re.compile(
    r"\s*(?:</?(?:details|p|pre|code|br|img|!--)\b.*|!\[.*|[-*] \[[ xX]\].*|_No response_|[-=*_]{3,}\s*)"
)
# What transformers prints as `generate` begins.
BEFORE_GENERATING = re.compile(
    r"Setting `pad_token_id` to|The attention mask (?:and the pad token id were|is) not set|Device set to use"
    r"|The following generation flags are not valid|Starting from v4\.\d+, the `logits`"
)
_OF_A_TERMINAL = re.compile(
    r"""\s*+(?:
      (?:\(\S{1,60}\)\ )?(?:\[?[\w.-]{0,60}@[\w.-]{2,80}(?:[:\ ][\w~/.:-]{1,200})?\]?\ ?[$%\#]
        |PS\ [^>]{0,120}>|[A-Z]:\\[^>]{0,120}>|[$%❯➜](?:\ |$))
      |(?:\w{1,40}=\S{1,200}\ ){0,6}(?:pip3?|python3?|conda|uv|curl|docker|vllm|ollama|llamafactory-cli|opencompass|cat
        |export|git|cd|bash|torchrun|nvidia-smi|c?make|sudo)(?:\ [-\w./"'$][^。，]*)?(?<![^ ][.!?])$|EOF$
      |[\w.-]{1,60}(?:==|\ @\ |\s{1,60}v?\d+\.\d+\S{0,40}(?:\s{2}.*|\s*)$)|(?:[-*]\ )?.{1,40}[Vv]ersion\W{0,3}:
      |(?:[-*]\ )?`?(?:Platform|OS|Python|PyTorch|(?:[GNC]PU|CUDA|NVIDIA)[\w ]{0,12}|Package\s+Version)\b\s*(?::|$)
      |\[rank\d+\]:|\[?(?:INFO|WARNING|DEBUG|ERROR)\b|\[?\d{2,4}[-/:]\d\d[-/:\ ]\d|.{0,80}\d%\||\(\w+\ pid=
      |\d[\d.]{6,20}\ [IWED]\ |time=|\.{8,}$|\.{1,2}(?:/|\\(?!n\b))\w|llama_\w+$
      |[\w./\\-]{1,120}\.(?:ya?ml|py|json|sh|txt|log):?\s*$
      |(?:[a-z]+_\w+|main|srv|slot|build|load|common|sampl(?:er|ing)|generate)\b[\w ]{0,30}:
      |==\(\(={4}|O\^O/
      |.{0,40}(?:Unsloth:|it/s\]|s/it\])|==\ Running|-\ (?:Press\ |To\ return|If\ you\ want\ to\ submit|Not\ using)
      |Device\ \d+:|built\ with\ .*\ for\ |version:\ \d
      |Loading\ checkpoint|During\ handling|The\ above\ exception|Send\ a\ message|Welcome\ to\ the\ CLI
    )""",
    re.VERBOSE,
)
# A reply may look like this too.
_OF_CODE = re.compile(
    r"""\s*+(?:['"].*\\n['"],?$|`?(?:from\ [\w.]+\ )?import\s|['"][\w ,]{1,40}['"]:
      |(?:def|class|async|for|if|with|while|else|try|except|elif)\b.{0,200}(?::|\):)\s*$
      |[\w.\[\]]{1,80}\ ?(?:=|\()\S.{0,400}(?<![.。])$|[\w.]{1,80}\ =[ ]
      |(?!\([a-z\ ]{9,80}\))[{}\[\]()|+]|\#[^ \#]|-{1,2}[A-Za-z]
    )""",
    re.VERBOSE,
)
# A sentence may look like this too: an error, a measurement, a file's path, or a program's name before its message.
_OF_A_LOG = re.compile(
    r"""(?i:error\]?:|assert(?:ion)?\W|no\ such\ file|core\ dumped|parse\ error|panicked|warning:)
      |\d\ ?(?:ms|msec|[MG]i?B)\b|tok\w*/s\b
      |\w\.(?:cpp|cu|so|py|exe|bin|gguf)\b|/[\w.-]+/[\w.-]+/[\w.-]+/|\w\ =\ [\d.]+,|HTTP/1|\b0x\w{8}|\#\d+:
      |^\s*+(?:\d+\ ->\ '|\[\d+(?:/\d+|\d{9})\]|[A-Z_]{4,40}=|[\w\ ()]{1,40}:\ +[\d.]+\ ?\S*$
      |(?!user|assistant|output|response|answer|prompt)[a-z][\w.\[\]-]{1,30}:\ |[|║].*[|║]$|={6,}\ \w|--\ )""",
    re.VERBOSE,
)
# What `collect_env`, `lscpu` and `nvidia-smi` print. A list of a CPU's flags reads like word salad.
_OF_THE_HARDWARE = re.compile(
    r"(?m)Is debug build|Versions of relevant lib|SYS += Connection|^ *X += Self"
    r"|BogoMIPS|Flags: +fp|fpu vme|NUMA Affinity|CUDA available|NVIDIA-SMI"
)
_REMARK_AFTER_A_LABEL = re.compile(r"(.{1,40}[:：]) ?[(（][^()（）]{1,200}[)）] *")
_AFTER_INLINE_CODE = re.compile(r"`[ ,.;)，。）]{1,4}([^\W\d].{8,})")
_AFTER_A_RUN = re.compile(r"\0(?: *\| *jq .*)?\s*```\s*```\w*\n\Z")
# A report is read from its top; past this it is a log.
MOST_LINES, _MOST_PASSAGES = 20_000, 1_000


@dataclass
class Passage:
    at: int
    lead: str
    # In a code fence or a quotation. `language` is the fence's.
    set_off: bool = False
    language: str = ""
    # Part of it has been read as a command, a config or code.
    mixed: bool = False
    lines: list[str] = field(default_factory=list)
    # Of the issue form's field, for the first paragraph in it.
    heading: str = ""
    # Nothing but a fence stands between it and a run that was read.
    follows_a_run: bool = False
    # The last heading above it.
    section: str = ""

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip("\n")

    @property
    def is_introduced(self) -> bool:
        return bool(_INTRODUCES.search(self.lead[-20:]))


def is_of_a_machine(line: str) -> bool:
    """Among prose: a shell's prompt, a command, code, a log line or an entry of a package list."""
    return bool(_OF_A_TERMINAL.match(line[:600]) or _OF_CODE.match(line[:600]))


def is_of_a_log(line: str) -> bool:
    """In a block: what a program wrote, and no model."""
    return bool(_OF_A_TERMINAL.match(line[:600]) or _OF_A_LOG.search(line[:200]) or BEFORE_GENERATING.match(line))


def passages_in(paste: Paste) -> list[Passage]:
    lines = paste.rest().split("\n")
    all_quoted = 2 * len(paste.quotation_lines) > sum(1 for line in lines if line.strip())
    fences = fences_in("\n".join(lines[:MOST_LINES]))
    openings = {each.map[0]: each.info.strip().lower() for each in fences if each.map}
    closings = {each.map[0] + each.content.count("\n") + 1 for each in fences if each.map}
    passages, at, fence, lead, section = [Passage(0, "")], 0, False, "", ""
    for number, line in enumerate(islice(lines, MOST_LINES)):
        start, at, last = at, at + len(line) + 1, passages[-1]
        quoted = number in paste.quotation_lines and not all_quoted
        if number in openings or (number in closings and line.lstrip().startswith(("```", "~~~"))):
            fence, lead = number in openings, lead if number in openings else ""
            passages.append(Passage(at, lead, fence, openings.get(number, ""), section=section))
        elif TAKEN in line:
            last.mixed, lead = last.set_off, ""
            if fence and last.lines:
                passages.append(Passage(at, "", True, last.language, mixed=True, section=section))
            elif not fence:
                # A sentence may stand on the same line as a command.
                before, after = line.partition(TAKEN)[0].rstrip(" `"), line.rpartition(TAKEN)[2]
                passages.append(Passage(start, "", lines=[before]))
                if goes_on := _AFTER_INLINE_CODE.fullmatch(after):
                    passages.append(Passage(at - 1 - len(goes_on[1]), "", lines=[goes_on[1]]))
                    lead = goes_on[1]
                passages.append(Passage(at, lead))
        elif fence:
            last.lines.append(line)
        elif not line.strip() or _MARKUP.fullmatch(line) or _HEADING.fullmatch(line):
            section = line if _HEADING.fullmatch(line) else section
            # What a line introduces may be a picture.
            lead = line if _HEADING.fullmatch(line) else "" if re.match(r"\s*(?:!\[|<img|_No r)", line) else lead
            passages.append(Passage(at, lead, heading=lead if _HEADING.fullmatch(lead) else ""))
        else:
            if quoted != last.set_off or (not quoted and last.lines and _INTRODUCES.search(lead[-20:])):
                passages.append(Passage(start, lead, quoted))
            passages[-1].lines.append(line)
            # A number before a block leaves it under the caption above.
            lead = "" if quoted else f"{lead} {line}" if re.fullmatch(r"\W*\d\W*", line) else line
            # "Output: (with top_k=1)" still introduces the block below it.
            if number + 1 in openings and (remark := _REMARK_AFTER_A_LABEL.fullmatch(lead)):
                passages[-1].lines[-1] = lead = remark[1]
    kept = [each for each in passages if each.text.strip() and not _OF_THE_HARDWARE.search(each.text)][:_MOST_PASSAGES]
    for each in (each for each in kept if each.set_off):
        each.follows_a_run = bool(_AFTER_A_RUN.search(paste.rest(), max(0, each.at - 200), each.at))
    return kept
