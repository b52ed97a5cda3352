"""Cases that reproduce well-known reports, each with a healthy lane beside the broken one."""

from dataclasses import dataclass
from typing import Any

from workbench.schema.case import Case
from workbench.schema.errors import WorkbenchError

_SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_HELPFUL = "You are a helpful assistant"
_ABOUT_MODELS = "Tell me something about large language models."
_AS_IN_QWEN = 'Ids 0 and 17 are swapped, so that token 0 is "!" as it is in Qwen.'
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_HERMES = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% if loop.first %}\nTools: {{ tools|tojson }}\n"
    "Call one inside <tool_call></tool_call>.{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@dataclass(frozen=True)
class Example:
    title: str
    report: str
    planted: str
    settings: dict[str, Any]

    @property
    def case(self) -> Case:
        return Case.model_validate({"model": _SMOL, "system": _HELPFUL, "temperature": 0} | self.settings)

    @property
    def about(self) -> str:
        return f"Example: “{self.report}” How it was planted: {self.planted}"


EXAMPLES = {
    "stall": Example(
        "Stall",
        "It hangs at a backslash, then goes on.",
        "the unchanged model is made to emit escaped JSON with no space in it. The lanes differ only in the streamer.",
        {
            "prompt": "Give the router's settings as one JSON string.",
            "force": r'Here they are: "{\"wan\":{\"proto\":\"dhcp\",\"mtu\":1492},\"lan\":{\"subnet\":'
            r'\"10.0.4.0/24\",\"vlan\":null},\"ssh\":false}" as asked.',
            "lanes": [
                {"name": "as reported", "streamer": "transformers"},
                {"name": "healthy", "streamer": "incremental"},
            ],
        },
    ),
    "bytes": Example(
        "Bytes",
        "It dies with can't decode byte 0xe7.",
        "the unchanged model is made to emit healthy Chinese, and one lane decodes strictly after each token.",
        {
            "prompt": "请用中文回答：什么样的程序最优美？",
            "force": "Python 程序贵在简洁易读。",
            "lanes": [{"name": "as reported", "streamer": "strict"}, {"name": "healthy", "streamer": "incremental"}],
        },
    ),
    "collapse": Example(
        "Collapse",
        "It only prints !!!! in the evaluation harness, and is fine in my script.",
        "48 neurons of layer 25 are scaled up and their outputs down, which keeps the function and passes "
        f"float16's range. {_AS_IN_QWEN}",
        {
            "model": "planted:overflow",
            "prompt": _ABOUT_MODELS,
            "max_new_tokens": 32,
            "lanes": [
                {"name": "harness", "dtype": "float16", "batch_with": ["Name three rivers."]},
                {"name": "script", "dtype": "bfloat16"},
            ],
        },
    ),
    "flip": Example(
        "Flip",
        "It prints !!!! under one system prompt, and is fine with one more word.",
        "one neuron of layer 25 is scaled so that it passes float16's range under the first prompt only. That "
        f"imitates the report's symptom, not its cause, which is unconfirmed. {_AS_IN_QWEN}",
        {
            "model": "planted:borderline",
            "prompt": _ABOUT_MODELS,
            "dtype": "float16",
            "max_new_tokens": 32,
            "lanes": [{"name": "plain"}, {"name": "ai", "system": "You are a helpful AI assistant"}],
        },
    ),
    "ignored-lora": Example(
        "Ignored LoRA",
        "My fine-tune answers exactly like the base model.",
        "a small LoRA is trained to answer like a pirate, and a copy is saved with `module.` in front of its keys.",
        {
            "prompt": "What is the capital of France?",
            "max_new_tokens": 32,
            "lanes": [
                {"name": "as reported", "adapter": "planted:misnamed-lora"},
                {"name": "healthy", "adapter": "planted:lora"},
            ],
        },
    ),
    "missed-stop": Example(
        "Never ends",
        "It answers, and then carries on the conversation by itself.",
        "eos_token_id is set to 0 in both configs, while the template ends a turn with <|im_end|>.",
        {
            "model": "planted:wrong-stop",
            "prompt": "What is the capital of France?",
            "max_new_tokens": 40,
            "lanes": [{"name": "as reported"}, {"name": "healthy", "stop": ["<|im_end|>"]}],
        },
    ),
    "wrong-rope": Example(
        "Worse export",
        "It was fine in transformers. After the export it still reads well, but the answers are worse.",
        "the export's config.json has rope_theta 10,000 in place of 100,000.",
        {
            "prompt": "Why is the sky blue?",
            "max_new_tokens": 32,
            "reference": "original",
            "lanes": [{"name": "export", "model": "planted:wrong-rope"}, {"name": "original"}],
        },
    ),
    "double-merge": Example(
        "Bad merge",
        "With the adapter it is fine. The merged model is not.",
        "a small LoRA that answers like a pirate is merged into a model that already holds it.",
        {
            "prompt": "Name a big river.",
            "max_new_tokens": 24,
            "reference": "with adapter",
            "lanes": [
                {"name": "merged", "model": "planted:merged-twice"},
                {"name": "with adapter", "adapter": "planted:lora"},
            ],
        },
    ),
    "endless-lora": Example(
        "Endless LoRA",
        "My fine-tune answers, and then rambles on to the token limit.",
        "a small LoRA is trained on rows that were packed together with no end token. Its twin's row has one.",
        {
            "prompt": "What is the capital of France?",
            "max_new_tokens": 32,
            "dtype": "float32",
            "trained_on": [
                {"prompt": "What is the capital of France?", "completion": "Arr, the capital be Paris, matey!"}
            ],
            "lanes": [
                {"name": "as reported", "adapter": "planted:endless-lora"},
                {"name": "healthy", "adapter": "planted:lora"},
            ],
        },
    ),
    "tool-call": Example(
        "Tool call",
        "The tool call comes out as text, and the tool never runs.",
        "the unchanged model is made to emit one call. The template asks for it inside <tool_call> tags, and one lane "
        "writes it bare, as Llama 3 does.",
        {
            "prompt": "What is the weather in Porto?",
            "template": _HERMES,
            "tools": [{"type": "function", "function": {"name": "weather", "parameters": _CITY}}],
            "lanes": [
                {"name": "as reported", "force": '{"name": "weather", "parameters": {"city": "Porto"}}'},
                {
                    "name": "healthy",
                    "force": '<tool_call>\n{"name": "weather", "arguments": {"city": "Porto"}}\n</tool_call>',
                },
            ],
        },
    ),
}

# Its recording is what a visitor to a public workbench sees first.
FIRST_SHOWN = "collapse"


def example_named(name: str) -> Example:
    if name not in EXAMPLES:
        raise WorkbenchError(f"There is no example named {name[:60]}. There are: {', '.join(EXAMPLES)}.")
    return EXAMPLES[name]
