"""CPU time to import hostile text, at a quarter of the size limit and at the limit. Linear time gives a ratio of 4."""

import time
from contextlib import suppress

from workbench.inputs.issues.reader import read_report
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_PASTE_BYTES

REQUEST = """curl http://h/v1/chat/completions -d '{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}'\n"""
YAML = "model_name_or_path: a/b\n"
# An opening, and what is repeated after it.
HOSTILE = [
    *(("", each) for each in (" ", "\n", "a", "1", "\\", '"', "'", "“", "`", "{", "(", ">", "#", "-", "a.", "a b ")),
    *(("", each) for each in ("curl -", "curl -d '", 'curl "^', '{"a":', '"a": "', '"a": “', '{"a":1}', '"a":1 x ')),
    *(("", each) for each in ("a = (\n", "a = '''\n", "f(\n", "a=1 ", "`a(", "x = “\n", "a: 1\n", "a_b: |\n", "```\n")),
    *(("", each) for each in ("api_key=", "token: a1b2c3d4 ", "://a", "sk-", "eyJ", "torch ", "torch 1.1 ", "GPU 0")),
    *(
        ("", each)
        for each in ("Traceback (most recent call last):\n", "User: a\n", "http://a/v1 ", "models = [", "a:\n")
    ),
    *(("", each) for each in (REQUEST, YAML, "run.py --a ", "lmf a --b '", '{"prediction": "a"}\n', "# curl -a\n")),
    *((REQUEST, each) for each in ('{"role": "user", "content": "a"},', '"seed": 1\n\nx\n', "!", "a/b-7b ", '"a" ')),
    *(("curl -d ", each) for each in ("\\", " ", "^", '"', "a ", "\n", "“", "‘", "@'\n")),
    *(('"messages": [', each) for each in ("[", "1,", '"a" ', " ", "#\n", '{"role": "user", "content": "a"},')),
    *(("a = [1]\n", each) for each in ("a = [a, a]\n", "a = a + a\n", "a = a * 99\n", "a.append(1)\n")),
    *(("a = ", each) for each in ("1+", "-", "f().", "'a' ", "not ", "“a")),
    *((YAML, each) for each in ("a_b: c\n", "# top_k: 1\n", " top_k: 1", "\n", "Output:\nx\n\n", "Output: ab")),
    ("Traceback (most recent call last):\n", " \n"),
    ("a = (", "\\'''a "),
    ("a = (", '\\"\\\n'),
    ("", "curl -a " + "“ " * 2_000),
    ("".join(" " * depth + "a_b:\n" for depth in range(30)), "\n"),
    ("x = AutoModel.from_pretrained('a')\n", "x.generate(a=1)\n"),
    ("x = AutoModel.from_pretrained('a')\n", "x.load_adapter('a')\n"),
    ("for a in [1,2,3,4,5,6,7,8,9]:\n", "c.completions.create(model='m', prompt='a', seed=a)\n"),
]


def hostile_text(opening: str, repeated: str, size: int) -> str:
    return opening + repeated * ((size - len(opening)) // len(repeated.encode()))


def seconds(text: str) -> float:
    start = time.process_time()
    with suppress(WorkbenchError):
        read_report(text)
    return time.process_time() - start


def main() -> None:
    rows = [("prose, as a baseline", "", "The model is slow today, and I do not know why.\n")]
    rows += [(repr(opening[:24] + repeated[:24]), opening, repeated) for opening, repeated in HOSTILE]
    for name, *parts in rows:
        small, large = (seconds(hostile_text(*parts, size)) for size in (MAX_PASTE_BYTES // 4, MAX_PASTE_BYTES))
        print(f"{large:6.2f} s  x{large / max(small, 0.001):4.1f}  {name}", flush=True)


if __name__ == "__main__":
    main()
