"""The formats, in the order in which they read. Each takes its part of the text, and leaves the rest to the next."""

from collections.abc import Callable

from workbench.inputs.issues.bodies import read_bodies
from workbench.inputs.issues.commands import read_commands
from workbench.inputs.issues.curl import read_curl
from workbench.inputs.issues.draft import ParseState
from workbench.inputs.issues.llama_factory import read_llama_factory
from workbench.inputs.issues.modelfile import read_modelfiles
from workbench.inputs.issues.opencompass import read_opencompass
from workbench.inputs.issues.paste import Paste
from workbench.inputs.issues.sdk import read_sdk_calls
from workbench.inputs.issues.tracebacks import read_tracebacks
from workbench.inputs.issues.transcripts import read_transcripts
from workbench.inputs.issues.transformers_script import read_transformers

FORMATS: dict[str, Callable[[Paste, ParseState], None]] = {
    "a traceback of a known kind, such as UnicodeDecodeError": read_tracebacks,
    "a curl command, in bash, cmd or PowerShell quoting": read_curl,
    "a command of vLLM, SGLang, llama.cpp, Ollama, MLX, ms-swift or lm-eval, also in docker": read_commands,
    "a Modelfile": read_modelfiles,
    "an OpenAI SDK call": read_sdk_calls,
    "LLaMA-Factory YAML": read_llama_factory,
    "an OpenCompass model config": read_opencompass,
    "a script for transformers, Unsloth or vLLM": read_transformers,
    "a chat in a terminal": read_transcripts,
    "a request's JSON body, a server's answer, or a prediction": read_bodies,
}
