"""What an exact lane, with all its probes and detectors, costs against stock `generate`.

Both run in one process, in alternating order, over the same tokens. Each time runs from the start of the
prompt to the last token. The set-up before that and the pass that records peaks after it are given apart.
"""

import argparse
import platform
from statistics import median, quantiles
from time import perf_counter

import torch
import transformers

import workbench
from workbench.runner import stream

PROMPT = "Write a long story about a lighthouse keeper."


def measure(name: str, dtype: str, temperature: float, tokens: int, rounds: int) -> str:
    case = workbench.Case(
        model=name, prompt=PROMPT, dtype=dtype, temperature=temperature, seed=1, max_new_tokens=tokens
    )
    lane = workbench.run(case).lanes[0]
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, device_map=lane.settings["device"])
    prompt = torch.tensor([lane.prompt_ids], device=model.device)
    sampler = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}

    def stock() -> float:
        torch.manual_seed(1)
        began = perf_counter()
        output = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=tokens, **sampler)
        if output[0, prompt.shape[1] :].tolist() != lane.tokens.id:
            raise SystemExit("The two made different tokens, so their times cannot be compared.")
        return perf_counter() - began

    def ours() -> float:
        called, moments = perf_counter(), {}
        for trace in stream(case):
            moments.setdefault("ended" if trace.lanes[0].finish else "began", perf_counter())
        before.append(moments["began"] - called)
        after.append(perf_counter() - moments["ended"])
        return moments["ended"] - moments["began"]

    stock()
    before, after, times = [], [], {stock: [], ours: []}
    for turn in range(rounds):
        for contender in (stock, ours) if turn % 2 else (ours, stock):
            times[contender].append(contender() * 1000 / len(lane.tokens))
    low, ratio, high = quantiles((a / b for a, b in zip(times[ours], times[stock], strict=True)), n=4)
    return (
        f"| {dtype} | {'sampled' if temperature else 'greedy'} | {median(times[stock]):.1f} ms "
        f"| {median(times[ours]):.1f} ms | {ratio:.3f} ({low:.3f}–{high:.3f}) "
        f"| {median(before):.2f} s | {median(after):.2f} s |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=12)
    options = parser.parse_args()
    where = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU threads"
    print(f"{where}, {platform.machine()}, torch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| dtype | Decoding | `generate`, a token | Exact lane | Ratio (quartiles) | Set-up | Peaks |")
    print("|---|---|---|---|---|---|---|")
    for dtype, temperature in (("float32", 0), ("bfloat16", 0), ("bfloat16", 0.8)):
        print(measure(options.model, dtype, temperature, options.tokens, options.rounds), flush=True)


if __name__ == "__main__":
    main()
