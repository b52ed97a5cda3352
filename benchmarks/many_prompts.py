"""A test against a plain `generate` loop, and its memory over 5,000 prompts."""

import argparse
import gc
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import psutil

import workbench
from tests.support.stub_server import healthy, stub_server
from workbench.engines.interface import RunContext
from workbench.regression.running import stream_test

TOPICS = [
    "a lighthouse",
    "a long train ride",
    "baking bread",
    "a lost dog",
    "the first snow",
    "an old map",
    "bees",
    "Rome",
]
FORMS = [
    "Write a story about {}.",
    "Explain {} to a child.",
    "Describe {} in detail.",
    "Write an essay on {}.",
    "List ten facts about {}.",
]
PROMPTS = [form.format(topic) for form in FORMS for topic in TOPICS]
SYSTEMS = ["You are a helpful assistant", "You are a novelist"]


def speed(dtype: str, tokens: int) -> None:
    from tests.support import models
    from tests.support.stock import Stock

    stock = Stock(models.SMOL, dtype=dtype)
    settings = {"model": models.SMOL, "dtype": dtype, "device": "cpu", "max_new_tokens": tokens, "temperature": 0}
    settings["lanes"] = [{"system": system} for system in SYSTEMS]
    # Both sides begin with their weights loaded.
    workbench.test(workbench.Case(**settings | {"prompts": PROMPTS[:1], "max_new_tokens": 1}))
    stock.generate(max_new_tokens=1)
    began = perf_counter()
    made = [
        stock.generate(stock.prompt_ids(each, system), max_new_tokens=tokens) for each in PROMPTS for system in SYSTEMS
    ]
    loop, texts = perf_counter() - began, stock.tokenizer.batch_decode(made, skip_special_tokens=True)
    print(f"{dtype}, {len(made)} replies of up to {tokens} tokens. The loop: {loop:.1f} s", flush=True)
    for mode in ("exact", "fast"):
        began = perf_counter()
        results = workbench.test(workbench.Case(**settings, prompts=PROMPTS, mode=mode)).results
        seconds, same = (
            perf_counter() - began,
            sum(each.text == text for each, text in zip(results, texts, strict=True)),
        )
        print(
            f"  {mode}: {seconds:.1f} s, {seconds / loop:.2f} of the loop ({loop / seconds:.2f} times quicker); "
            f"{same} replies are the loop's, {sum(not each.passed for each in results)} failed",
            flush=True,
        )


def memory(count: int) -> None:
    with stub_server(lambda body: healthy(body, logprob=-0.5)) as server, TemporaryDirectory() as folder:
        case = workbench.Case(endpoint=server.url, model="served", prompts=[f"Question {row}" for row in range(count)])
        began, marks = perf_counter(), [count // 10, count // 2, count]
        for trace in stream_test(case, RunContext(), cells=Path(folder)):
            # The stub runs in this process, and would keep every request.
            for kept in (server.requests, server.keys, server.paths):
                kept.clear()
            if marks and len(trace.results) >= marks[0]:
                gc.collect()
                resident = psutil.Process().memory_info().rss / 2**20
                print(f"{marks.pop(0):,} cells: {resident:.0f} MiB after {perf_counter() - began:.0f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["memory", "float32", "bfloat16"])
    parser.add_argument("--tokens", type=int, default=64)
    given = parser.parse_args()
    for part in given.parts:
        memory(5_000) if part == "memory" else speed(part, given.tokens)
