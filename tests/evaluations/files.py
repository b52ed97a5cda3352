"""The same four rows in every format, and a scan of any text."""

import csv
import io
import json

from workbench.inputs.evaluations.folders import sources_in
from workbench.inputs.evaluations.rows import Columns
from workbench.inputs.evaluations.scanner import scan_sources

BANGS = "!" * 40
PAIRS = [("Café, or tea?", 'She said "tea",\nand left.'), ("9 times 8?", BANGS), ("三加五？", "八。"), ("Nothing?", "")]
FOUND = [(1, "collapsed-distribution"), (3, "empty-reply")]


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def prediction(prompt, reply):
    return {"origin_prompt": [{"role": "HUMAN", "prompt": prompt}], "prediction": reply, "gold": "x"}


def sample(number, prompt, reply, **more):
    request = {"arg_0": prompt, "arg_1": {"until": ["Q:"], "do_sample": False, "max_gen_toks": 32}}
    fields = {"doc_id": number, "arguments": {"gen_args_0": request}, "resps": [[reply]], "filter": "strict"}
    return fields | {"filtered_resps": ["[invalid]"]} | more


def chat(prompt, reply):
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]


RECORDS = [{"prompt": prompt, "response": reply} for prompt, reply in PAIRS]
KEYED = {str(number): prediction(*pair) for number, pair in enumerate(PAIRS)}
FORMATS = {
    "predictions.json": json.dumps(KEYED, indent=4, ensure_ascii=False),
    "minified.json": json.dumps(KEYED),
    "partial.jsonl": jsonl({"idx": int(number)} | record for number, record in KEYED.items()),
    "samples.jsonl": jsonl(sample(number, *pair) for number, pair in enumerate(PAIRS)),
    "pairs.jsonl": jsonl(RECORDS),
    "array.json": json.dumps(RECORDS, indent=1),
    "wrapped.json": json.dumps({"model": {"name": "m"}, "results": RECORDS, "seconds": 3}),
    "by-name.json": json.dumps({f"q{number}": record for number, record in enumerate(RECORDS)}, indent=1),
    "jq.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "chat.jsonl": jsonl({"messages": chat(*pair)} for pair in PAIRS),
    "bare-chat.jsonl": jsonl(chat(*pair) for pair in PAIRS),
    "sharegpt.jsonl": jsonl(
        {"conversations": [{"from": "human", "value": prompt}, {"from": "gpt", "value": reply}]}
        for prompt, reply in PAIRS
    ),
    "server.jsonl": jsonl(
        {"request": {"messages": chat(*pair)[:1]}, "response": {"body": {"choices": [{"message": chat(*pair)[1]}]}}}
        for pair in PAIRS
    ),
    "pairs.csv": table([("prompt", "reply"), *PAIRS]),
    "semicolons.csv": table([("Question ", "Model Output"), *PAIRS], delimiter=";"),
    "tabs.txt": table([("prompt", "reply"), *PAIRS], delimiter="\t"),
    "titled.csv": "Results, March\nModel,m\n\n" + table([("prompt", "reply"), *PAIRS[:2], ("", ""), (), *PAIRS[2:]]),
}


def saved(folder, content, name="rows.jsonl"):
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def scanned(folder, content, name="rows.jsonl", **columns):
    return scan_sources(sources_in([saved(folder, content, name)]), Columns(**columns))


def found(scan):
    return [(fault.row, fault.code) for fault in scan.faults]


def bad_lines(scan):
    return [bad.line for bad in scan.files[0].bad_rows]
