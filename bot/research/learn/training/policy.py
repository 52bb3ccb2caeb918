"""A language model in this process: its tokens, and the likelihood that it gives to answers."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM, AutoTokenizer, Cache, DynamicCache
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.utils import logging

from selfdebug.bot.errors import ModelError
from selfdebug.bot.programmers.model import text_calls
from selfdebug.bot.programmers.model.dialect import chat_message, well_formed
from selfdebug.bot.records.run import Message, Tool, ToolCall
from selfdebug.bot.research.learn.samples import Sample
from selfdebug.bot.research.learn.training import devices
from selfdebug.bot.sanitize import single_line

Tokens = tuple[int, ...]

_SHORT_PASS = 640
"""Tokens whose activations may all stay in memory. A longer pass uses gradient checkpointing."""
_GPU_PASS = 4096


@dataclass(frozen=True)
class Example:
    prompt: Tokens
    answer: Tokens
    given: frozenset[int] = frozenset()
    """Places in `answer` that the model did not write: what came between its turns."""

    @property
    def written(self) -> int:
        return len(self.answer) - len(self.given)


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
    def __init__(self, name: str, frozen: bool = False) -> None:
        """Only frozen weights may have 16 bits, which would round small updates away."""
        self.name = name
        self.device = devices.device()
        self._mixed = devices.uses_bfloat16()
        with loading(name):
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name)
        self.model = self._load(torch.bfloat16 if frozen and self._mixed else torch.float32)
        if not self._tokenizer.chat_template:
            raise ModelError(f"the model {name!r} has no chat template; use an instruct model")
        with devices.enough_memory():
            self.model.to(self.device)
        config = self.model.config.get_text_config()
        self.width: int = config.hidden_size
        self.window: int = getattr(config, "max_position_embeddings", 1 << 20)
        ends = self.model.generation_config.eos_token_id
        self.ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._rank = 0

    def add_adapter(self, rank: int, seed: int = 0) -> None:
        """From now on only a LoRA adapter learns."""
        torch.manual_seed(seed)
        config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        self.model, self._rank = get_peft_model(self.model, config).eval(), rank

    def trainable(self) -> dict[str, Tensor]:
        return {name: part for name, part in self.model.named_parameters() if part.requires_grad}

    def save(self, folder: Path) -> None:
        """As a plain model, since `transformers serve` takes no adapter."""
        if self._rank:
            # Merged into 16 bits, most of a small update would be lost.
            adapter, self.model = self.trainable(), None
            self.model = self._load(torch.float32)
            self.add_adapter(self._rank)
            self.model.load_state_dict(adapter, strict=False)
            self.model, self._rank = self.model.merge_and_unload(), 0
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

    def examples(self, sample: Sample) -> list[Example]:
        """One for the whole conversation, unless the template rewrites turns once they are past."""
        messages = [
            replace(turn, tool_calls=tuple(map(well_formed, turn.tool_calls)))
            for turn in sample.messages
        ]
        tools = [replace(t, parameters={"properties": {}} | t.parameters) for t in sample.tools]
        if not self._knows_tools and (tools or any(turn.tool_calls for turn in messages)):
            # As a repair words them for a server that takes no tools.
            turns = [text_calls.written_out(messages[: at + 1], tools) for at in sample.learnt]
            steps = [self.example(each[:-1], each[-1].content) for each in turns]
        else:
            steps = [self._turn(messages[:at], messages[at], tools) for at in sample.learnt]
        joined = steps[:1]
        for step in steps[1:]:
            last = joined[-1]
            so_far = last.prompt + last.answer
            if step.prompt[: len(so_far)] != so_far:
                joined.append(step)
                continue
            answer = step.prompt[len(last.prompt) :]
            given = last.given.union(range(len(last.answer), len(answer)))
            joined[-1] = Example(last.prompt, answer + step.answer, given)
        return joined

    def _turn(self, prompt: Sequence[Message], reply: Message, tools: Sequence[Tool]) -> Example:
        if not (tools or reply.tool_calls):
            return self.example(prompt, reply.content)
        whole = self._render([*prompt, reply], tools)
        asked = self._render(prompt, tools, add_generation_prompt=True)
        start = whole[: sum(takewhile(bool, map(eq, whole, asked)))]
        answer = self._encode(whole[len(start) :])
        end = max(
            (at for at, token in enumerate(answer) if token in self.ends), default=len(answer)
        )
        return Example(self._encode(start), answer[: end + 1])

    @cached_property
    def _knows_tools(self) -> bool:
        call = Message("assistant", "", (ToolCall("abcdefghi", "probe_name", "{}"),))
        tools = [Tool("probe_name", "", {"type": "object", "properties": {}})]
        try:
            return self._render([Message("user", "?"), call], tools).count("probe_name") > 1
        except ModelError:
            return False

    def text(self, tokens: Tokens) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True))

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
        with self._autocast():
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
        sizes = [each.written for each in examples]
        # A short pass reads each prompt once, into a cache. A long one is checkpointed instead.
        short = _is_short(examples)
        rows = [(each.prompt[-1:] if short else each.prompt) + each.answer for each in examples]
        longest = max(map(len, rows))
        padded = torch.tensor([row + (0,) * (longest - len(row)) for row in rows])
        wanted = torch.zeros(len(rows), longest - 1, dtype=torch.bool)
        for at, (row, each) in enumerate(zip(rows, examples, strict=True)):
            own = [place not in each.given for place in range(len(each.answer))]
            wanted[at, len(row) - len(own) - 1 : len(row) - 1] = torch.tensor(own)
        padded, wanted = padded.to(self.device), wanted.to(self.device)
        # Padding is on the right, where no real token looks, so it needs no mask.
        tokens, options = padded[:, :-1], {"logits_to_keep": wanted, "output_hidden_states": True}
        if short:
            cache, mask = self.prefill([each.prompt for each in examples])
            mask = torch.cat([mask, torch.ones_like(tokens)], 1)
            output = self.forward(tokens, mask, cache, **options)
        else:
            with self._autocast(), _checkpointing(self.model):
                output = self.model(input_ids=tokens, use_cache=False, **options)
        logits = output.logits.float()
        losses = torch.nn.functional.cross_entropy(
            logits if temperature == 1 else logits / temperature,
            padded[:, 1:][wanted],
            reduction="none",
        )
        states = output.hidden_states[-1][wanted].float()
        return list(zip(torch.split(-losses, sizes), torch.split(states, sizes), strict=True))

    def passes(self, examples: Sequence[Example]) -> Sequence[list[int]]:
        """This process's share of the batch: for each pass, indexes of examples of like length."""
        room = _SHORT_PASS if self.device.type == "cpu" else _GPU_PASS
        passes: list[list[int]] = [[]]
        for at in sorted(
            range(len(examples)), key=lambda at: (len(examples[at].prompt), examples[at].prompt)
        ):
            taken = [examples[each] for each in (*passes[-1], at)]
            padded = len(taken) * max(len(each.prompt) + len(each.answer) for each in taken)
            if passes[-1] and padded > room and not _is_short(taken):
                passes.append([])
            passes[-1].append(at)
        return devices.own_share(passes)

    def _load(self, dtype: torch.dtype) -> Any:
        with loading(self.name):
            model: Any = AutoModelForCausalLM.from_pretrained(self.name, dtype=dtype)
        return model.eval()

    def _autocast(self) -> torch.autocast:
        if self._mixed:
            return torch.autocast(self.device.type, torch.bfloat16)
        return torch.autocast("cpu", enabled=False)

    def _render(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), **options: object
    ) -> str:
        chat: list[dict[str, Any]]
        chat = [chat_message(each, {}) | {"content": each.content} for each in messages]
        for call in (call for turn in chat for call in turn.get("tool_calls", ())):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        if tools:
            options["tools"] = [{"type": "function", "function": asdict(tool)} for tool in tools]
        try:
            return str(self._tokenizer.apply_chat_template(chat, tokenize=False, **options))
        except TemplateError as error:
            raise ModelError(
                f"the chat template of {self.name!r} refuses the data ({error}); use another model"
            ) from error

    def _encode(self, text: str) -> Tokens:
        return tuple(self._tokenizer(text, add_special_tokens=False, verbose=False).input_ids)


def _is_short(examples: Sequence[Example]) -> bool:
    prompts = {each.prompt for each in examples}
    answers = len(examples) * max(len(each.answer) for each in examples)
    return len(prompts) * max(map(len, prompts)) + answers <= _SHORT_PASS


@contextmanager
def _checkpointing(model: torch.nn.Module) -> Iterator[None]:
    """The library's switch needs training mode, and so dropout, which would blur PPO's ratios."""
    layers = [each for each in model.modules() if isinstance(each, GradientCheckpointingLayer)]
    for layer in layers:
        vars(layer)["forward"] = partial(_checkpointed, layer.forward)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _checkpointed(forward: Callable[..., object], *args: object, **kwargs: object) -> object:
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False)
