"""`model.generate`, taken apart so that it can be advanced one token at a time.

`generate` itself builds the cache, the logits processors and the stopping rules, and hands them over
through its `custom_generate` hook. What is left here is the body of its loop.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from peft import PeftModel
from transformers import LogitsProcessorList, StoppingCriteriaList, StopStringCriteria
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from workbench.checkpoints.cloning import clone_for_steps
from workbench.checkpoints.placement import has_plain_weights, input_device
from workbench.checkpoints.progress import without_warnings
from workbench.engines.events import NanInBatchError
from workbench.engines.local.plan import GenerationPlan
from workbench.engines.local.prompt_ids import Batch
from workbench.schema.errors import WorkbenchError

# What transformers calls the cache, by release and by kind of model.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")


class Stepper:
    """One lane's modules, cache, random state and rules. The lane is row 0 of its batch."""

    def __init__(self, model: Any, tokenizer: Any, batch: Batch, plan: GenerationPlan) -> None:
        self._untouched, self.model = model, clone_for_steps(model)
        self.ids = torch.tensor(batch.rows, device=input_device(model))
        self.prompt_length = self.ids.shape[1]
        self._arguments = plan.arguments | {"attention_mask": torch.tensor(batch.mask, device=self.ids.device)}
        self._arguments |= batch.inputs_for(model)
        if any(penalties := [plan.in_effect.get(name) or 0 for name in ("presence_penalty", "frequency_penalty")]):
            self._arguments["logits_processor"] = LogitsProcessorList([Penalties(self.ids.shape[1], *penalties)])
        if plan.stop_strings:
            by_text = StopStringCriteria(tokenizer, plan.stop_strings)
            self._arguments["stopping_criteria"] = StoppingCriteriaList([by_text])
        self.random = torch.Generator(self.ids.device).manual_seed(plan.in_effect["seed"] or 0)
        self._running = torch.ones(len(batch.rows), dtype=torch.bool, device=self.ids.device)
        self._peft_arguments = _activated_lora_arguments(self.model, self.ids)
        self._has_plain_weights = has_plain_weights(model)
        # How many of `ids` the model has read.
        self._read = 0
        self._inputs: dict[str, Any] = {}
        self.last_logits: torch.Tensor = torch.empty(0)
        self.samples = bool(plan.arguments["do_sample"])

    @property
    def cache_name(self) -> str:
        return next((name for name in CACHE_NAMES if self._inputs.get(name) is not None), "")

    @property
    def cache(self) -> Any:
        return self._inputs.get(self.cache_name)

    @property
    def _keeps_no_state(self) -> bool:
        """Inference mode spares each operation some work, but what is made in it cannot later be changed in place."""
        return self._has_plain_weights and is_plain_cache(self.cache)

    @property
    def is_behind(self) -> bool:
        """After `rewind`: the next logits are those of a token that the lane already has."""
        return max(self._read + 1, self.prompt_length) < self.ids.shape[1]

    def logits(self) -> torch.Tensor:
        """Run the model once, and return each row's raw logits."""
        ids = self.ids[:, : max(self._read + 1, self.prompt_length)]
        if self._read:
            length = 1 if self._inputs["use_cache"] else None
            inputs = self._prepare(ids, next_sequence_length=length, **self._inputs)
            with self._peft_hooks(), torch.inference_mode() if self._keeps_no_state else nullcontext():
                outputs = self._model(**inputs, return_dict=True)
        else:
            with without_warnings():
                outputs = self.model.generate(input_ids=ids, custom_generate=self._prefill, **self._arguments)
        self._inputs, self._read = self._model._update_model_kwargs_for_generation(outputs, self._inputs), ids.shape[1]
        logits: torch.Tensor = outputs.logits[:, -1].to(dtype=torch.float32, device=ids.device)
        self.last_logits = logits
        return logits

    def rewind(self, random_state: torch.Tensor) -> None:
        """A step that failed has left the cache half written. The same steps again give the same cache."""
        self.close()
        self._read, self.model = 0, clone_for_steps(self._untouched)
        self.random.set_state(random_state)

    def leave_to_a_batch(self) -> None:
        """From here on only the stopping rules are used, and they run on the host."""
        self.close()
        self.ids, self._running = self.ids.cpu(), self._running.cpu()

    def pick(self, logits: torch.Tensor, forced: int | None) -> torch.Tensor | None:
        """Each row's next token, or `None` where the lane would have to sample from NaN."""
        if forced is not None and len(logits) == 1:
            return torch.tensor([forced], device=logits.device)
        # Some processors write in place, and the probes must see the logits raw.
        scores = self.processors(self.ids, logits.clone())
        if self.samples and forced is None:
            probabilities = scores.softmax(-1)
            # `multinomial` raises on NaN, and on CUDA that ruins the process.
            if not (probabilities.sum() + logits[0].max()).isfinite():
                if not logits[0].max().isfinite():
                    return None
                raise sampling_error(logits)
            tokens = torch.multinomial(probabilities, 1, generator=self.random).squeeze(1)
        else:
            tokens = scores.argmax(-1)
        if len(logits) > 1 and self._pad is not None:
            tokens = tokens.where(self._running, self._pad.to(tokens.device))
        if forced is not None:
            tokens[0] = forced
        return tokens

    def append(self, tokens: torch.Tensor, *, forced: bool) -> bool:
        """Add the tokens, and return whether a stop token or string ends the lane. Forced ones never do."""
        self.ids = torch.cat([self.ids, tokens[:, None]], dim=-1)
        self._running &= ~self._stops(self.ids, None)
        if forced:
            self._running[0] = True
        return not self._running[0]

    def close(self) -> None:
        """Free the cache for the lanes that go on."""
        self._inputs, self.last_logits = {}, torch.empty(0)

    def _prefill(
        self,
        model: Any,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> Any:
        self._model, self._inputs = model, model_kwargs
        # peft swaps this method for the length of the `generate` call only.
        self._prepare = model.prepare_inputs_for_generation
        self.processors = logits_processor
        # The loop counts tokens itself, to tell a limit from a stop.
        self._stops = StoppingCriteriaList(rule for rule in stopping_criteria if not hasattr(rule, "max_length"))
        self._pad = generation_config._pad_token_tensor
        return model._prefill(input_ids, generation_config, model_kwargs)

    def _peft_hooks(self) -> AbstractContextManager[None]:
        if not self._peft_arguments:
            return nullcontext()
        hooks: AbstractContextManager[None] = self.model._enable_peft_forward_hooks(**self._peft_arguments)
        return hooks


@dataclass
class Penalties:
    """As servers apply them: by the tokens of the reply, and not of the prompt."""

    prompt_length: int
    presence: float
    frequency: float

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        reply = input_ids[:, self.prompt_length :]
        return self.apply(reply, torch.ones_like(reply), scores)

    def apply(self, ids: torch.Tensor, is_reply: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        counts = torch.zeros_like(scores).scatter_add_(1, ids, is_reply.to(scores.dtype))
        return scores - self.frequency * counts - self.presence * (counts > 0)


def _activated_lora_arguments(model: Any, ids: torch.Tensor) -> dict[str, Any]:
    """An activated LoRA applies only under hooks that peft removes when `generate` returns."""
    if not isinstance(model, PeftModel) or not getattr(model.active_peft_config, "alora_invocation_tokens", None):
        return {}
    # Private to peft, so a release that moves it breaks this kind of adapter only.
    from peft.tuners.lora.variants import get_alora_offsets_for_generate

    return {"alora_offsets": get_alora_offsets_for_generate(model, input_ids=ids)["alora_offsets"]}


def sampling_error(logits: torch.Tensor) -> WorkbenchError:
    healthy = logits.amax(-1).isfinite().tolist()
    if not all(healthy):
        return NanInBatchError(
            f"Prompt {healthy.index(False)} of `batch_with` has NaN logits, so sampling fails for the whole "
            "batch. Run that prompt as a lane of its own."
        )
    return WorkbenchError(
        "The model's logits are healthy, but the sampler's settings turn them into NaN. "
        "Use a less extreme `temperature` or `repetition_penalty`."
    )


def is_plain_cache(cache: Any) -> bool:
    """Whether it holds one key and value a token, in memory, and nothing else."""
    plain = (DynamicLayer, DynamicSlidingWindowLayer)
    return type(cache) is DynamicCache and not cache.offloading and all(type(each) in plain for each in cache.layers)
