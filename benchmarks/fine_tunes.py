"""Are the faults of really trained adapters found, and their healthy twins left alone?"""

import workbench
from tests.support.trained import BASE, END_MASKED, HEALTHY, LONG_ANSWERS, ROWS, WHOLE_ROWS, Recipe, trained

CHAT = Recipe(
    "<|im_start|>system\nYou are a pirate.<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",
    learns_the_prompt=True,
)
OWN_FORM = Recipe("Question: {}\nAnswer:\n", learns_the_prompt=True)
PIRATE_ROWS = [row | {"system": "You are a pirate."} for row in ROWS]
FORMATTED_ROWS = [{"prompt": OWN_FORM.form.format(row["instruction"]), "completion": row["output"]} for row in ROWS]
OWN_TEMPLATE = "Question: {{ messages[-1].content }}\nAnswer:{{ '\n' }}"
# The adapter, its rows, the lane's settings, and the finding that is right for them.
CASES = [
    (HEALTHY, ROWS, {"template": "alpaca"}, None),
    (WHOLE_ROWS, ROWS, {"template": "alpaca"}, None),
    (WHOLE_ROWS, ROWS, {"template": "chatml"}, "format-mismatch"),
    (WHOLE_ROWS, ROWS, {"template": "raw"}, "format-mismatch"),
    (CHAT, PIRATE_ROWS, {"template": "chatml", "system": "You are a pirate."}, None),
    (CHAT, PIRATE_ROWS, {"template": "alpaca"}, "format-mismatch"),
    (OWN_FORM, FORMATTED_ROWS, {"template": OWN_TEMPLATE}, None),
    (OWN_FORM, FORMATTED_ROWS, {"template": "chatml"}, "format-mismatch"),
    (END_MASKED, ROWS, {"template": "alpaca"}, "end-token-unlearned"),
    (END_MASKED, None, {"template": "alpaca"}, "end-token-unlearned"),
    (LONG_ANSWERS, None, {"template": "alpaca"}, None),
]

if __name__ == "__main__":
    right = {True: [], False: []}
    for recipe, rows, settings, wanted in CASES:
        asked = {"prompt": "What is the capital of Spain?", "max_new_tokens": 24, "dtype": "float32"}
        trace = workbench.run(workbench.Case(model=BASE, adapter=trained(recipe), trained_on=rows, **asked | settings))
        found = [each for each in trace.findings if each.severity != "note"]
        right[bool(wanted)].append(wanted in [each.code for each in found] if wanted else not found)
        print(
            "ok  " if right[bool(wanted)][-1] else "MISS",
            settings,
            wanted,
            [each.message for each in found],
            flush=True,
        )
    print(f"{sum(right[True])} of {len(right[True])} faults found")
    print(f"{sum(right[False])} of {len(right[False])} healthy twins raise nothing")
