"""What SFT and RL share: the optimiser, the order of the data, checkpoints and the result."""

import json
import math
import pickle
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.records.store import writing
from selfdebug.bot.research.learn.samples import (
    FORMAT_VERSION,
    Sample,
    digest,
    stamp_of,
    turns_of,
    write_rows,
)
from selfdebug.bot.research.learn.training.devices import (
    enough_memory,
    gathered,
    is_main,
    on_main,
    summed,
)
from selfdebug.bot.research.learn.training.policy import Policy
from selfdebug.bot.research.solve.jsonl import changed_setting, check_version, read_rows

T = TypeVar("T")
Figures = dict[str, float]

_WARM_UP_SHARE, _MAX_WARM_UP = 0.1, 500
_WORK_PER_SAVE = 20
"""Checkpoints take at most a twentieth of the time."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    model: str
    batch: int
    learning_rate: float
    lora: int
    """The adapter's rank; 0 trains every weight."""
    steps: int | None = None
    """None goes twice through the data."""
    seed: int = 0

    def seed_at(self, count: int) -> int:
        """For the draws of an epoch or a step."""
        return self.seed * 100_003 + count


def _batch_at(items: Sequence[T], step: int, plan: Plan) -> list[T]:
    """It depends on the step alone, so a resumed run sees what an unbroken one would."""
    size = min(plan.batch, len(items))
    epoch, nth = divmod(step, math.ceil(len(items) / size))
    shuffled = random.Random(plan.seed_at(epoch)).sample(items, len(items))
    return shuffled[nth * size : (nth + 1) * size]


class TrainingRun:
    def __init__(
        self, plan: Plan, data: Sequence[Sample], folder: Path, stage: str, *options: Any
    ) -> None:
        """`options` are dataclasses. A new field needs a default, for folders that lack it."""
        self._settings: dict[str, object] = {"format_version": FORMAT_VERSION, "stage": stage}
        self._defaults: dict[str, object] = {}
        for part in (*options, plan):
            self._settings |= asdict(part)
            self._defaults |= {f.name: f.default for f in fields(part) if f.default is not MISSING}
        self._settings |= {"model_written": stamp_of(plan.model), "data": digest(*map(_key, data))}
        self._settings_file = folder / "training.json"
        self._plan = plan
        self._folder = folder
        self._checkpoint = folder / "checkpoint.pt"
        self._log = folder / "steps.json"
        self._next_save = 0.0
        if len(set(gathered([repr(self._settings | {"model_written": ""})]))) > 1:
            raise SelfdebugError("the machines differ in data or flags; give each the same")
        on_main(self._check_folder)

    @property
    def is_finished(self) -> bool:
        return on_main(self._log.exists)

    def history(self) -> list[Figures]:
        return on_main(lambda: list(json.loads(self._log.read_bytes())["steps"]))

    def run(
        self,
        policy: Policy,
        items: Sequence[T],
        teach: Callable[[list[T], int], Figures],
        say: Callable[[str], None],
        more_weights: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`teach` takes a batch and the step's number, and calls `update`."""
        plan = self._plan
        on_main(lambda: write_rows(self._settings_file, [self._settings]))
        steps = plan.steps or 2 * math.ceil(len(items) / plan.batch)
        self._groups = [policy.trainable(), dict(more_weights or {})]
        self._optimiser = torch.optim.AdamW(
            [weight for group in self._groups for weight in group.values()], weight_decay=0
        )
        history = self._resume()
        if history and is_main():
            say(f"Resuming after step {len(history)}")
        for step in range(len(history), steps):
            started = time.monotonic()
            self._optimiser.param_groups[0]["lr"] = plan.learning_rate * _schedule(step, steps)
            with enough_memory():
                figures = teach(_batch_at(items, step, plan), step)
            history.append(figures | {"seconds": time.monotonic() - started})
            on_main(lambda: self._save_if_due(history))
            if is_main():
                shown = ", ".join(f"{name} {value:.3g}" for name, value in history[-1].items())
                say(f"Step {step + 1} of {steps} on {policy.device}: {shown}")
        on_main(lambda: self._finish(policy, history))

    def update(self) -> None:
        """From the gradients of all processes. Each has divided its loss by the whole batch."""
        # Not DistributedDataParallel, as a process may have any number of passes, or none.
        for weight in self._optimiser.param_groups[0]["params"]:
            weight.grad = summed(torch.zeros_like(weight) if weight.grad is None else weight.grad)
        # Apart, so that a value head that is far off does not shrink the policy's step.
        for group in filter(None, self._groups):
            if not torch.nn.utils.clip_grad_norm_(list(group.values()), 1.0).isfinite():
                raise SelfdebugError(
                    "training diverged; use a lower --learning-rate and a new --out"
                )
        self._optimiser.step()
        self._optimiser.zero_grad()

    def _check_folder(self) -> None:
        """Training goes on only in a new folder, or in one begun with the same settings."""
        folder = self._folder
        if not self._settings_file.exists():
            if folder.is_dir() and any(folder.iterdir()):
                raise SelfdebugError(f"{folder} holds other files; name a new folder with --out")
            return
        number, found = next(read_rows(self._settings_file), (1, {}))
        check_version(found, FORMAT_VERSION, self._settings_file, number)
        if change := changed_setting(found, self._settings, self._defaults):
            raise SelfdebugError(
                f"{folder} holds training with {change}; "
                "use the same settings and data, or name a new folder with --out"
            )

    def _save_if_due(self, history: list[Figures]) -> None:
        if (started := time.monotonic()) < self._next_save:
            return
        state = {"weights": self._groups, "optimiser": self._optimiser.state_dict()}
        with writing(self._checkpoint) as draft, draft.open("wb") as file:
            torch.save(state | {"history": history}, file)
        self._next_save = started + (time.monotonic() - started) * _WORK_PER_SAVE

    def _finish(self, policy: Policy, history: list[Figures]) -> None:
        with writing(self._log) as draft:
            policy.save(self._folder)
            draft.write_text(
                json.dumps({"format_version": FORMAT_VERSION, "steps": history}, indent=1)
            )
        self._checkpoint.unlink()

    def _resume(self) -> list[Figures]:
        if not on_main(self._checkpoint.exists):
            return []
        state = on_main(self._read_checkpoint)
        with self._reading():
            for group, saved in zip(self._groups, state["weights"], strict=True):
                for name, weight in group.items():
                    weight.data.copy_(saved[name])
            self._optimiser.load_state_dict(state["optimiser"])
            return list(state["history"])

    def _read_checkpoint(self) -> Any:
        with self._reading():
            return torch.load(self._checkpoint, map_location="cpu", weights_only=True)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with enough_memory():
                yield
        except (OSError, EOFError, KeyError, RuntimeError, pickle.UnpicklingError) as error:
            raise SelfdebugError(
                f"{self._checkpoint} is damaged or of another model; delete it to start again"
            ) from error


def _key(sample: Sample) -> str:
    labels = sample.task, sample.bug, sample.kind.value, sample.code, sample.fate.value
    return digest(turns_of(sample.messages), *labels, float(sample.passed))


def _schedule(step: int, steps: int) -> float:
    """A linear warm-up, then a cosine."""
    warm = min(_MAX_WARM_UP, int(steps * _WARM_UP_SHARE))
    if step < warm:
        return (step + 1) / (warm + 1)
    return (1 + math.cos(math.pi * (step - warm) / (steps - warm))) / 2
