"""A public server under many visitors, with tiny random models: `python -m benchmarks.crowd`."""

import argparse
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support.deployment import SERVE, deployed
from tests.support.models import adapter
from tests.support.small import small_model
from tests.support.stock import Stock
from tests.support.tab import Tab, last, until
from workbench.web.hosting.scratch import bytes_in

# Each model takes 29 MB, so the budget of three size caps holds three of the six, and a leak would show.
_SHAPE = {"hidden_size": 512, "intermediate_size": 2304, "head_dim": 32}
_MODELS, _CAP_GB, _TOKENS = 6, 0.033, 12
_ENDLESS = {"max_new_tokens": 16_384}
_KINDS = ("whole", "adapter", "stopped", "refused", "bad id", "bad template")


def clients(server, model, loras, count):
    cases = [{"system": f"Visitor {number}", "adapter": loras[number % len(loras)]} for number in range(count)]
    expected = [Stock(model, each["adapter"]).generate(system=each["system"]) for each in cases]

    def visit(settings):
        with Tab(server.address) as tab:
            seen = tab.run(**_case(model, **settings))
            saved = tab.download().json()
            return seen, saved["case"]["lanes"][0]["system"]

    visit(cases[0])
    for title, workers in (("one after another", 1), ("at once", count)):
        began = time.perf_counter()
        with ThreadPoolExecutor(workers) as pool:
            results = list(pool.map(visit, cases))
        seconds = time.perf_counter() - began
        right = sum(seen.ids[0] == ids for (seen, _), ids in zip(results, expected, strict=True))
        own = sum(system == each["system"] for (_, system), each in zip(results, cases, strict=True))
        waits = [int(line.split()[-4]) for seen, _ in results for line in seen.progress if "position" in line]
        print(
            f"{count} clients {title}: {seconds:.1f} s, {right} replies equal to generate's "
            f"({len(set(map(tuple, expected)))} distinct), {own} own downloads, longest queue {max(waits, default=0)}"
        )


def soak(server, models, loras, runs):
    chance, process, kinds = random.Random(0), psutil.Process(server.process.pid), Counter()
    print("runs  resident MB  threads  open files  temporary kB")
    for number in range(1, runs + 1):
        kinds[kind := chance.choice(_KINDS)] += 1
        with Tab(server.address) as tab:
            _one_run(tab, kind, chance.choice(models), chance.choice(loras))
        if number % max(runs // 8, 1) == 0:
            time.sleep(1)
            row = (process.memory_info().rss / 1e6, process.num_threads(), process.num_fds())
            print("{:4}  {:11.0f}  {:7}  {:10}  {:12.0f}".format(number, *row, bytes_in(server.temporary) / 1e3))
    print(", ".join(f"{count} {kind}" for kind, count in kinds.most_common()))


def _one_run(tab, kind, model, lora):
    if kind == "stopped":
        running = tab.start(**_case(model, **_ENDLESS))
        until(running, lambda seen: seen.ids.get(0))
        tab.stop()
        assert last(running).finishes == ["cancelled"]
    elif kind in ("refused", "bad id"):
        assert tab.run(**_case("/not/offered") if kind == "refused" else _case(model, force=[9_999])).refusal
    elif kind == "bad template":
        assert tab.run(**_case(model, template="{{ 'a' * 2 ** 30 }}")).finishes == ["error"]
    else:
        assert tab.run(**_case(model, adapter=lora if kind == "adapter" else None)).finishes == ["length"]
        tab.download()


def _case(model, **settings):
    return {
        "model": model,
        "prompt": "Tell me something about large language models.",
        "max_new_tokens": _TOKENS,
    } | settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = [small_model(folder / f"model-{number}", **_SHAPE) for number in range(_MODELS)]
        loras = [adapter(folder / f"lora-{seed}", models[0], seed=seed) for seed in range(4)]
        rules = ["--public", "--allow-model", ",".join(models + loras), "--max-model-gb", _CAP_GB]
        with deployed(folder, *SERVE, *rules, CUDA_VISIBLE_DEVICES="") as server:
            if options.clients:
                clients(server, models[0], loras, options.clients)
            soak(server, models, loras, options.runs)
        print(f"Left in the temporary folder: {len(list(server.temporary.glob('workbench-*')))} folders")


if __name__ == "__main__":
    main()
