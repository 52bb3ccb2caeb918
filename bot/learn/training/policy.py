"""A language model in this process: its tokens, and the likelihood that it gives to answers."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from peft import LoraConfig, get_peft_model
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, Cache, DynamicCache
from transformers.utils import logging

from selfdebug.bot.errors import ModelError
from selfdebug.bot.inert import single_line
from selfdebug.bot.records.run import Message

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Example:
    prompt: Tokens
    answer: Tokens


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


@contextmanager
def loading(name: str) -> Iterator[None]:
    logging.disable_progress_bar()  # type: ignore[no-untyped-call, unused-ignore]
    try:
        yield
    except (OSError, ValueError) as error:
        raise ModelError(
            f"cannot load the model {name!r} ({single_line(str(error), 200)}); "
            "give a model's folder, or its name on the Hugging Face Hub"
        ) from error


class Policy:
    def __init__(self, name: str) -> None:
        self.name = name
        self.device = best_device()
        with loading(name):
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name)
            # In 16 bits, the small steps of RL would be rounded away.
            self.model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        if not self._tokenizer.chat_template:
            raise ModelError(f"the model {name!r} has no chat template; use an instruct model")
        # No dropout, also in training: PPO compares likelihoods between passes.
        self.model.to(self.device).eval()
        config = self.model.config.get_text_config()
        self.width: int = config.hidden_size
        self.window: int = getattr(config, "max_position_embeddings", 1 << 20)
        ends = self.model.generation_config.eos_token_id
        self.ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._adapted = False

    def add_adapter(self, rank: int) -> None:
        """From now on only a LoRA adapter learns."""
        torch.manual_seed(0)
        config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        self.model, self._adapted = get_peft_model(self.model, config).eval(), True

    def trainable(self) -> dict[str, Tensor]:
        return {name: part for name, part in self.model.named_parameters() if part.requires_grad}

    def save(self, folder: Path) -> None:
        """As a plain model, since `transformers serve` takes no adapter."""
        if self._adapted:
            self.model, self._adapted = self.model.merge_and_unload(), False
        self._tokenizer.save_pretrained(folder)
        self.model.save_pretrained(folder)

    def prompt(self, messages: Sequence[Message]) -> Tokens:
        return self._encode(self._render(messages, add_generation_prompt=True))

    def example(self, prompt: Sequence[Message], reply: str) -> Example:
        """The answer ends with the template's own end mark."""
        mark = "\ue000"
        closing = self._render([*prompt, Message("assistant", mark)]).rpartition(mark)[2]
        end = next((t for t in self._encode(closing) if t in self.ends), None)
        end = self._tokenizer.eos_token_id if end is None else end
        return Example(self.prompt(prompt), (*self._encode(reply), end))

    def text(self, tokens: Tokens) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True))

    def precision(self) -> AbstractContextManager[object]:
        fast = self.device.type == "cuda" and torch.cuda.is_bf16_supported()
        context: AbstractContextManager[object] = torch.autocast("cuda", torch.bfloat16, fast)
        return context

    def prefill(self, prompts: Sequence[Tokens]) -> tuple[Cache, Tensor]:
        """A row of cache and mask for each prompt but its last token. Repeats are read once."""
        distinct = list(dict.fromkeys(prompts))
        longest = max(map(len, distinct))
        rows = [[-1] * (longest - len(each)) + list(each[:-1]) for each in distinct]
        tokens = torch.tensor(rows, device=self.device)
        mask = (tokens >= 0).long()
        cache = DynamicCache(config=self.model.config)
        self.forward(tokens.clamp(min=0), mask, cache, logits_to_keep=1)
        owners: Any = torch.tensor(list(map(distinct.index, prompts)), device=self.device)
        cache.reorder_cache(owners)
        return cache, mask[owners]

    def forward(self, tokens: Tensor, mask: Tensor, cache: Cache, **options: object) -> Any:
        """`mask` covers the cache and `tokens`."""
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        with self.precision():
            return self.model(
                input_ids=tokens,
                attention_mask=mask,
                position_ids=positions,
                cache=cache,
                use_cache=True,
                **options,
            )

    def read(
        self, examples: Sequence[Example], temperature: float = 1
    ) -> list[tuple[Tensor, Tensor]]:
        """For each answer, its tokens' log-probabilities and the states that predict them."""
        cache, mask = self.prefill([each.prompt for each in examples])
        longest = max(len(each.answer) for each in examples)
        rows = [[e.prompt[-1], *e.answer] + [-1] * (longest - len(e.answer)) for e in examples]
        padded = torch.tensor(rows, device=self.device)
        tokens, mask = padded.clamp(min=0), torch.cat([mask, (padded[:, 1:] >= 0).long()], 1)
        output = self.forward(tokens[:, :-1], mask, cache, output_hidden_states=True)
        logits = output.logits.float().flatten(0, 1)
        losses = torch.nn.functional.cross_entropy(
            logits if temperature == 1 else logits / temperature,
            tokens[:, 1:].flatten(),
            reduction="none",
        ).view(len(examples), -1)
        states = output.hidden_states[-1].float()
        sizes = [len(each.answer) for each in examples]
        return [(-losses[row, :size], states[row, :size]) for row, size in enumerate(sizes)]

    def passes(self, examples: Sequence[Example]) -> Iterator[list[int]]:
        """Indexes of examples of like length, as many as one pass should take."""
        room = 640 if self.device.type == "cpu" else 4096
        chosen: list[int] = []
        for at in sorted(
            range(len(examples)), key=lambda at: (len(examples[at].prompt), examples[at].prompt)
        ):
            taken = [examples[each] for each in (*chosen, at)]
            prompts = len({each.prompt for each in taken}) * len(examples[at].prompt)
            if chosen and prompts + len(taken) * max(len(each.answer) for each in taken) > room:
                yield chosen
                chosen = []
            chosen.append(at)
        yield chosen

    def _render(self, messages: Sequence[Message], **options: bool) -> str:
        chat = [{"role": each.role, "content": each.content} for each in messages]
        try:
            return str(self._tokenizer.apply_chat_template(chat, tokenize=False, **options))
        except TemplateError as error:
            raise ModelError(
                f"the chat template of {self.name!r} refuses the data ({error}); use another model"
            ) from error

    def _encode(self, text: str) -> Tokens:
        return tuple(self._tokenizer(text, add_special_tokens=False, verbose=False).input_ids)
