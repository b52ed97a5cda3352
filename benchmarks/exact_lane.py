"""What an exact lane, with all its probes and detectors, costs against stock `generate`.

Both run in one process, in alternating order, over the same tokens. The workbench's time is the whole of
`workbench.run` on a loaded model, so it includes setting the lane up.
"""

import argparse
import platform
from statistics import median, quantiles
from time import perf_counter

import torch
import transformers

import workbench

PROMPT = "Write a long story about a lighthouse keeper."


def measure(name: str, dtype: str, temperature: float, tokens: int, rounds: int) -> str:
    case = workbench.Case(
        model=name, prompt=PROMPT, dtype=dtype, temperature=temperature, seed=1, max_new_tokens=tokens
    )
    lane = workbench.run(case).lanes[0]
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, device_map=lane.settings["device"])
    prompt = torch.tensor([lane.prompt_ids], device=model.device)
    sampler = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}

    def stock() -> list[int]:
        torch.manual_seed(1)
        output = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=tokens, **sampler)
        return output[0, prompt.shape[1] :].tolist()

    def ours() -> list[int | None]:
        return workbench.run(case).lanes[0].tokens.id

    if stock() != lane.tokens.id:
        raise SystemExit("The two made different tokens, so their times cannot be compared.")
    times = {stock: [], ours: []}
    for turn in range(rounds):
        for contender in (stock, ours) if turn % 2 else (ours, stock):
            began = perf_counter()
            made = len(contender())
            times[contender].append((perf_counter() - began) * 1000 / made)
    low, ratio, high = quantiles((a / b for a, b in zip(times[ours], times[stock], strict=True)), n=4)
    return (
        f"| {name.split('/')[-1]} | {dtype} | {'sampled' if temperature else 'greedy'} | {len(lane.tokens)} "
        f"| {median(times[stock]):.1f} | {median(times[ours]):.1f} | {ratio:.3f} ({low:.3f}–{high:.3f}) |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    where = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU threads"
    print(f"{where}, {platform.machine()}, torch {torch.__version__}, transformers {transformers.__version__}\n")
    print("| Model | dtype | Decoding | Tokens | `generate`, ms a token | Exact lane | Ratio (quartiles) |")
    print("|---|---|---|---|---|---|---|")
    for dtype, temperature in (("float32", 0), ("bfloat16", 0), ("bfloat16", 0.8)):
        print(measure(options.model, dtype, temperature, options.tokens, options.rounds), flush=True)


if __name__ == "__main__":
    main()
