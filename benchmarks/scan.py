"""Time and peak memory of `workbench scan --json` on 100,000 rows in each format, beside only parsing the same file.

Text is cut from Python's own manual and standard library, with Chinese and emoji in a fifth of the replies.
One reply in twenty has a planted fault. Peak memory is the child's maximum resident size.
"""

import csv
import gzip
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from time import perf_counter

ROWS = 100_000
# Log-normal, in characters: a mean of about 1,200 for a reply and 800 for a prompt.
REPLY_MEDIAN, PROMPT_MEDIAN, SPREAD = 870, 580, 0.8
SALAD = " ".join(sorted({word for word in topics["types"].lower().split() if word.isalpha() and len(word) > 5})[:150])
FAULTS = {
    "collapsed-distribution": lambda text: text[:80] + "!" * 1024,
    "repetition-loop": lambda text: text + " So the answer must be checked again." * 40,
    "invalid-utf8": lambda text: text[:20] + "\ufffd" + text[20:] + " Done.",
    "empty-reply": lambda text: "",
    "gibberish": lambda text: "Here it is. " + SALAD,
    "missed-stop": lambda text: "It is 84.<|im_end|>\n<|im_start|>user\n" + text,
}
PARSE_ONLY = {
    ".json": "import json, sys; json.load(open(sys.argv[1], encoding='utf-8'))",
    ".jsonl": "import json, sys\nfor line in open(sys.argv[1], encoding='utf-8'): json.loads(line)",
    ".csv": "import csv, sys\nfor row in csv.reader(open(sys.argv[1], encoding='utf-8', newline='')): pass",
    ".gz": "import gzip, json, sys\nfor line in gzip.open(sys.argv[1]): json.loads(line)",
    ".parquet": "import pandas, sys; pandas.read_parquet(sys.argv[1])",
    ".xlsx": "import pandas, sys; pandas.read_excel(sys.argv[1])",
}


def planted(row: int, every: int) -> str | None:
    return None if row % every else list(FAULTS)[row // every % len(FAULTS)]


def pairs(every: int) -> Iterator[tuple[str, str]]:
    chance = random.Random(0)
    modules = sorted(Path(json.__file__).parents[1].glob("[a-h]*.py"))
    prose, code = "".join(topics.values()), "".join(path.read_text(encoding="utf-8") for path in modules)

    def cut(text: str, median: int) -> str:
        start = chance.randrange(len(text) - 50_000)
        return text[start : start + 40 + int(median * chance.lognormvariate(0, SPREAD))]

    for row in range(ROWS):
        reply = "Here it is. " + cut(prose if row % 3 else code, REPLY_MEDIAN) + " 希望对你有帮助 🙂" * (row % 5 == 1)
        fault = planted(row, every)
        yield cut(prose, PROMPT_MEDIAN), FAULTS[fault](reply) if fault else reply


def write(name: str, path: Path, every: int) -> None:
    if path.suffix in (".parquet", ".xlsx"):
        # In a process of its own, since a child's peak counts what this one holds.
        writer = multiprocessing.Process(target=write_table, args=(path, every))
        writer.start()
        writer.join()
        return
    opener = partial(gzip.open, compresslevel=1) if path.suffix == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        if name == "CSV":
            table.writerow(["prompt", "response"])
        for row, (prompt, reply) in enumerate(pairs(every)):
            if name == "CSV":
                table.writerow([prompt, reply])
            elif name == "OpenCompass":
                record = {"origin_prompt": [{"role": "HUMAN", "prompt": prompt}], "prediction": reply, "gold": "84"}
                entry = json.dumps({row: record}, indent=4, ensure_ascii=False)[1:-2]
                file.write(("," if row else "{") + entry + "\n}" * (row == ROWS - 1))
            else:
                record = lm_eval_sample(row, prompt, reply) if name == "lm-eval" else {"prompt": prompt, "reply": reply}
                file.write(json.dumps(record, ensure_ascii=False) + "\n")


def write_table(path: Path, every: int) -> None:
    import pandas as pd

    # A workbook cannot hold a form feed, or a cell of over 32,767 characters.
    table = pd.DataFrame(pairs(every), columns=["prompt", "response"]).replace("\f", " ", regex=True)
    table = table.map(lambda text: text[:32_767]) if path.suffix == ".xlsx" else table
    table.to_parquet(path) if path.suffix == ".parquet" else table.to_excel(path, index=False)


def lm_eval_sample(row: int, prompt: str, reply: str) -> dict[str, object]:
    request = {"arg_0": prompt, "arg_1": {"until": ["Question:"], "do_sample": False}}
    sample = {"doc_id": row, "doc": {"question": prompt}, "target": "84", "arguments": {"gen_args_0": request}}
    hashes = dict.fromkeys(("doc_hash", "prompt_hash", "target_hash"), "0123456789abcdef" * 4)
    return sample | {"resps": [[reply]], "filtered_resps": [reply], "filter": "none", "exact_match": 0.0} | hashes


def measure(arguments: list[str], output: Path) -> str:
    began = perf_counter()
    with output.open("wb") as file:
        child = subprocess.Popen([sys.executable, *arguments], stdout=file)
        usage = os.wait4(child.pid, 0)[2]
    wall, cpu = perf_counter() - began, usage.ru_utime + usage.ru_stime
    return f"{wall:.1f} s ({cpu:.1f} s CPU), {usage.ru_maxrss / 2**10:,.0f} MiB"


def main() -> None:
    print("| Format | Size | Scan | Parsing alone | Planted faults found | Other rows flagged |\n" + "|---" * 6 + "|")
    runs = [("OpenCompass", ".json", 20), ("lm-eval", ".jsonl", 20), ("JSONL", ".jsonl", 20), ("CSV", ".csv", 20)]
    runs += [("JSONL, gzip", ".jsonl.gz", 20), ("Parquet", ".parquet", 20), ("Excel", ".xlsx", 20)]
    # The largest output comes last, since a child's peak counts what this process held when it was forked.
    for name, suffix, every in [*runs, ("JSONL, every row faulty", ".jsonl", 1)]:
        with tempfile.TemporaryDirectory() as folder:
            path, output = Path(folder, f"rows{suffix}"), Path(folder, "output")
            write(name, path, every)
            parsing = measure(["-c", PARSE_ONLY[path.suffix], str(path)], output)
            scanning = measure(["-m", "workbench", "scan", str(path), "--json"], output)
            found = {(each["row"], each["code"]) for each in json.loads(output.read_text())["findings"]}
            wanted = {(row, planted(row, every)) for row in range(0, ROWS, every)}
            others = {row for row, _ in found if row % every}
            size = f"{path.stat().st_size / 2**20:,.0f} MiB"
            caught = f"{len(found & wanted):,} of {len(wanted):,}"
            print(f"| {name} | {size} | {scanning} | {parsing} | {caught} | {len(others)} |", flush=True)


if __name__ == "__main__":
    main()
