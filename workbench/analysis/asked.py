"""What a prompt asks for that would otherwise look like a fault: repetition, a long count, a dialogue, bare words."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from workbench.analysis.filler import is_filler
from workbench.analysis.periods import Repeat
from workbench.chat.openai import items, read_turn

# Models count badly. Past twice the number that was asked for, they have lost the way out.
MISCOUNT = 2
# A number that is not called "times" must match closely to be the reason: "300 zeros", "a row of 250 stars".
NEARLY = 0.1
# A request stands at one end of a long prompt. The middle is material.
_EACH_END = 2000
_MOST_COUNTS = 16

_ONES = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMERALS = {
    **{word: value for value, word in enumerate(f"{_ONES} eighteen nineteen".split(), start=1)},
    **{word: value * 10 for value, word in enumerate(_TENS.split(), start=2)},
    **dict(zip("一二三四五六七八九", range(1, 10), strict=True)),
}
_SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 1000,
    "million": 10**6,
    "十": 10,
    "百": 100,
    "千": 1000,
    "万": 10**4,
}
_ENGLISH = "|".join(word for word in (*_NUMERALS, *_SCALES) if word.isascii())
_NUMERAL = rf"\b(?:{_ENGLISH})\b|[一二三四五六七八九十百千万]"
_NUMBER = rf"(?<!\d)\d{{1,9}}(?:,\d{{3}}){{0,2}}(?!\d)|(?:(?:{_NUMERAL})[ -]?){{1,5}}"
# What a number counts is looked for first, which is many times quicker than looking for numbers.
_NUMBER_BEFORE, _REACH = re.compile(rf"({_NUMBER}) ?(?:\S+ ){{0,2}}?\Z"), 48
_TIMES = re.compile(
    r"times\b(?! (?:as|more|less|the|\d))|[遍次回번]|x\b(?<=\dx)"
    r"|\b(?:copies|repetitions|mal|fois|veces|vezes|volte|keer|kez|razy|раза?|lần)\b"
)
_TWICE = re.compile(r"twice|duplicat|repeat|zweimal|dos veces|deux fois|due volte|дважды|[两兩二2][遍次回]|두 번")
_LINES = re.compile("lines|rows|行")
_MARKS = re.compile(
    r"zero|ones|digit|decimal|places|dash|hyphen|star|asterisk|dots|marks|points|signs|char|letter|symbol|emoji|[个個位]"
)
_WORDS = re.compile("tags|keywords|synonyms|names|nouns|verbs|terms")
_POWER = re.compile(r"(?:power of |to the |\^\{?|\*\* ?|\de)(\d{1,9})")
_ENDLESSLY = re.compile(
    r"forever|endless|over and over|again and again|repeatedly|indefinitely|non-?stop|(?:many|lots of) times"
    r"|keep (?:repeat|say|writ|print)ing|until (?:i|you) |一直|不停|不断|反复|无限"
)
_REPEAT = re.compile(
    r"\b(?:repe|rép[eé]|ripet|wiederhol|herhaal|повтор|say|writ|print|typ|output|sing|chant|cop[yi]|echo|list|give|fill"
    r"|schreib|sag|[eé]cri|escr[ie]|scriv|напиш)|[重复複写寫说說输輸抄繰書言반써]"
)
_FORBIDDEN = re.compile(r"(?:\bnot|n['’]t|never|without|avoid|stop) repe\w+[^.\n]{0,40}|不要重复")
_A_SERIES = re.compile(
    r"\bcount(?:ing|down)?\b|\benumerat|\bunroll|\b(?:each|every) (?:number|value|day|hour|year)|数到"
)
_UP_TO = re.compile(rf"(?:\b(?:to|through|until|first|top) |[-–到至]|\.\.)({_NUMBER})")
_A_DIALOGUE = re.compile(
    r"dialog|diálog|conversa|\bchat|transcript|\bscript\b|screenplay|role.?play|play the role|\bscene\b|interview"
    r"|\bexchange\b|\bskit\b|few.shot|template|training (?:data|example)|\bfaq|对话|對話|剧本|会話|대화|диалог|gespräch"
)
# A template's preamble and a system prompt describe the conversation that is going on, and ask for none.
_THIS_CONVERSATION = re.compile(
    r"(?:\b(?:below|the following|this) is an?|(?:^|(?<=[>\]:]))\s*an?|\bcontinue the|\btranscript of a) (?:\w+ ){0,3}?"
    r"(?:chat|conversation|dialog\w*),? (?:between|with|where) [^.\n]{0,120}\b(?:assistant|ai|intelligence|\w*bot)\b"
    r"(?=[^.\n]{0,60}(?:\.\s+(?:the|\w+ is) |[.\n](?s:.*):\s*\Z))"
    r"|\byou(?: are|'re) [^.\n]{0,60}?(?:chat|conversational|dialogue)[ -]?(?:bot|assistant|model|agent|ai|gpt|glm)\b"
    r"|(?m:^\W{0,4}(?:(?:current|previous) (?:conversation|chat)|(?:chat|conversation) history)\W{0,3}:)"
)
_BARE_WORDS = re.compile(
    r"gibberish|nonsense|word (?:salad|list|cloud|bank)|random (?:\w+ )?(?:word|char|symbol|string|token)|lorem"
    r"|(?:without|no|remove|strip)(?: \w+){0,2} (?:punctuation|stop ?words)|stream.of.consciousness|标点|乱码|千字文"
    r"|separated (?:\w+ )?(?:by|with) (?:\w+ )?spaces?|space.(?:separated|delimited)|passphrase|mnemonic"
)
_KEYWORDS = re.compile(r"tags\b|keyword|\btitle|headline|skills|\bnames\b|search terms|关键词")
_SLIPS = re.compile(r"typo|mistake|misspel|stutter|stammer|drunk|garbl|scrambl|shuffl|glitch|camel.?case")
_SYMBOLS = re.compile(r"password|symbol|special char|regex|regular expr|ascii|cipher|encod|encrypt|密码|符号|парол")
_THINGS = re.compile(
    r"\b(?:list|suggest|recommend|names?|come up|brainstorm|top \d|best|some|ideas|examples of|synonyms|antonyms)\b"
    r"|列出|列举|推荐"
)
_SUGGESTIONS = re.compile(
    r"\b(?:suggest|recommend|come up|brainstorm|ideas|examples of|synonyms|antonyms|some|a few"
    r"|(?:make|provide) a list of (?:the )?(?:\w+ ){1,2}(?:that|for|to) )|推荐"
)
_STEPS = re.compile(r"\bsteps\b|\bmoves\b|directions|步骤")
_IN_ORDER = re.compile(
    r"step|move|direction|instruction|sequence|order|answer|each|every|random|repe|plan|schedule|routine"
    r"|winner|champion|\bwon\b|by year|步骤"
)
# Verse, plans that give each day the same exercise or dish, and several versions of one text.
_REFRAINS = re.compile(
    r"\b(?:songs?|sing|lyric|rap\b|poe[mt]|verse|chorus|refrain|ballad|hymn|chant|villanelle|pantoum|lullab|prayer|mantra"
    r"|schedul|itinerar|routine|workout|timetable|(?:meal|training|study|lesson|diet|weekly|daily|day|week) plan"
    r"|versions|variants|variations|drafts|canci[oó]n|chanson|gedicht|lied\b|песн|стих|расписан|трениров)|[歌诗詩]|日程|行程|计划|노래|가사|일정"
)
_ONE_VALUE = re.compile(
    r"\bhow (?:many|much|long|far|old)\b|\bwhat is the\b|\b(?:find|compute|determine|evaluate) (?:the|\$)|сколько|多少"
)
_A_LONG_NUMBER = re.compile(
    r"precis|accura|[⁰¹²³⁴-⁹]{2}|0s and 1s|digit|decimal|places|zero"
    r"|\bpi\b|π|factorial|\d!|fibonacci|prime|googol|binary|\bbits?\b|\d{40}|位|阶乘|圆周率"
)
_DATA = re.compile(r"\b(?:data|dataset|records|rows|entries|json|csv|sql|xml|yaml|svg|logs?|calendar|данны\w+)\b|数据")
_AS_ONE_FIELD = re.compile(r"""["'`](?:final_)?answer["'`]""")
_TASKS = re.compile(
    r"\b(?:writ|creat|generat|mak|giv|ask|suggest|design|propos|rephras|rewrit|com)\w* (?:\w+ ){0,4}"
    r"(?:questions?|problems?|tasks?|instructions?|exercises?|quiz|similar|another)\b|出题|生成.{0,8}[问题]"
)
_LETTERS = re.compile(r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+")


def said_to_the_model(turns: Iterable[object]) -> str:
    return "\n".join(turn.text for turn in map(read_turn, turns) if turn.role != "assistant")


def typed_prompt(settings: Mapping[str, object]) -> str | None:
    """A template's own words ask for nothing."""
    turns = [settings.get("system"), settings.get("prompt"), *items(settings.get("messages"))]
    return said_to_the_model(turns).strip() or None


def asks_to_repeat(prompt: str | None, repeat: Repeat) -> bool:
    if not prompt:
        return False
    # A reply may quote or correct what it was given.
    if repeat.unit * max(2, int(repeat.times / MISCOUNT)) in prompt:
        return True
    request = _FORBIDDEN.sub("", _request(prompt))
    counts = _counts(_TIMES, request) if _REPEAT.search(request) else []
    exact = [*counts, *[2] * bool(_TWICE.search(request))]
    if len(mark := repeat.unit.strip(" ,")) == 1 or is_filler(repeat.unit):
        exact += [*_counts(_MARKS, request), *map(int, _POWER.findall(request))]
        exact += map(int, re.findall(rf"(\d{{1,9}}) [\"'`]?{re.escape(mark.lower()[:8])}(?:['\"`s]|\W|$)", request))
    if any(_is_nearly(repeat.times, count) for count in exact):
        return True
    # "Twenty letters, A and B in turn" counts the letters, and not the turns.
    letters = _LETTERS.findall(repeat.unit)
    take_turns = len(set(letters)) > 1 and all(len(letter) == 1 and letter.isascii() for letter in letters)
    if take_turns and repeat.times * len(letters) <= max(_counts(_MARKS, request), default=0) * MISCOUNT:
        return True
    if not _REPEAT.search(request):
        return False
    # "Twenty lines about cats" asks for different lines, so these count only if the prompt gives the words.
    counts += _counts(_LINES, request)
    most = float("inf") if _ENDLESSLY.search(request) else max(counts, default=0) * MISCOUNT
    return repeat.times <= most and _is_named(repeat.unit.lower(), request)


def asks_for_a_series(prompt: str | None, count: float) -> bool:
    """Whether it asks to count, or names a number that a series of this length could be on its way to."""
    request = _request(prompt or "")
    limits = [_value(number) for number in _UP_TO.findall(request)]
    # A much larger number is more likely a year or a price.
    limits += [number for number in _numbers(request) if number <= 10 * count]
    return max(limits, default=0) * (1 + NEARLY) >= count or bool(_A_SERIES.search(request))


def asks_for_different_things(prompt: str | None) -> bool:
    """Steps, answers and a plan may hold the same item twice. Suggestions may not."""
    request = _request(prompt or "")
    return bool(_THINGS.search(request)) and not _IN_ORDER.search(request)


def asks_for_suggestions(prompt: str) -> bool:
    """Rather than facts about several things, such as their countries, which may well be the same."""
    return bool(_SUGGESTIONS.search(_request(prompt)))


def asks_for_refrains(prompt: str | None) -> bool:
    return bool(_REFRAINS.search(_request(prompt or "")))


def asks_for_one_value(prompt: str | None) -> bool:
    """The numbers in such a question are its givens, and not the length of a series."""
    request = _request(prompt or "")
    return bool(_ONE_VALUE.search(request) or _AS_ONE_FIELD.search(request)) and not _A_SERIES.search(request)


def asks_for_a_long_number(prompt: str) -> bool:
    request = _request(prompt)
    return bool(_A_LONG_NUMBER.search(request) or _POWER.search(request)) or asks_for_a_series(prompt, 100)


def asks_for_steps(prompt: str | None) -> bool:
    return bool(_STEPS.search(_request(prompt or "")))


def asks_for_tasks(prompt: str) -> bool:
    return bool(_TASKS.search(_request(prompt)))


def asks_for_data(prompt: str | None) -> bool:
    """One answer in the form of JSON is no data."""
    return bool(_DATA.search(_request(prompt or ""))) and not _AS_ONE_FIELD.search(prompt or "")


def asks_for_many_rows(prompt: str, count: int) -> bool:
    """Whether so many that look alike may be what was wanted."""
    return (asks_for_a_series(prompt, count) and not asks_for_one_value(prompt)) or asks_for_data(prompt)


def speaks_of_a_dialogue(text: str | None) -> bool:
    return bool(_A_DIALOGUE.search(_THIS_CONVERSATION.sub("", _request(text or ""))))


def asks_for_bare_words(prompt: str | None, count: int) -> bool:
    request = _request(prompt or "")
    return bool(_BARE_WORDS.search(request)) or max(_counts(_WORDS, request), default=0) * MISCOUNT >= count


def _request(prompt: str) -> str:
    return (prompt if len(prompt) <= 2 * _EACH_END else f"{prompt[:_EACH_END]}\n{prompt[-_EACH_END:]}").lower()


def _is_named(unit: str, request: str) -> bool:
    # The unit may begin inside a word, so its words are taken from the middle of three.
    words = [each[0] for each in _LETTERS.finditer(unit * 3) if len(unit) <= each.start() < 2 * len(unit)]
    return all(word in request for word in words) if words else unit.strip()[:1] in request or unit.isdigit()


def _counts(counted: re.Pattern[str], request: str) -> list[int]:
    """The numbers that stand before those words."""
    ends = (found.start() for found in islice(counted.finditer(request), _MOST_COUNTS))
    return [_value(number[1]) for end in ends if (number := _NUMBER_BEFORE.search(request, max(0, end - _REACH), end))]


def _is_nearly(times: float, count: int) -> bool:
    return abs(times - count) <= max(1, count * NEARLY)


def _numbers(request: str) -> Iterator[int]:
    return map(_value, re.findall(_NUMBER, request))


def _value(number: str) -> int:
    if number[0].isdecimal():
        return int(number.replace(",", ""))
    total = last = 0
    for word in re.findall(_NUMERAL, number):
        total, last = (total + (last or 1) * _SCALES[word], 0) if word in _SCALES else (total, last + _NUMERALS[word])
    return total + last


def asks_for_symbols(prompt: str | None) -> bool:
    return bool(_SYMBOLS.search(_request(prompt or "")))


def asks_for_slips(prompt: str) -> bool:
    return bool(_SLIPS.search(_request(prompt)))


def asks_for_keywords(prompt: str) -> bool:
    return bool(_KEYWORDS.search(_request(prompt)))
