"""Supervised fine-tuning on the verified samples. Only the model's own turns carry loss."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.research.learn.samples import Sample
from selfdebug.bot.research.learn.training.devices import gathered, is_main
from selfdebug.bot.research.learn.training.policy import Example, Policy
from selfdebug.bot.research.learn.training.run import Figures, Plan, TrainingRun


def fine_tune(
    samples: Sequence[Sample], plan: Plan, out: Path, say: Callable[[str], None]
) -> list[Figures]:
    verified = [sample for sample in samples if sample.verified]
    if not verified:
        raise SelfdebugError("the data has no verified sample; collect more, or use a teacher")
    training = TrainingRun(plan, verified, out, "sft")
    if training.is_finished:
        return training.history()
    policy = Policy(plan.model, frozen=bool(plan.lora))
    if plan.lora:
        policy.add_adapter(plan.lora, plan.seed)
    examples = [example for sample in verified for example in policy.examples(sample)]
    fitting = [each for each in examples if len(each.prompt) + len(each.answer) <= policy.window]
    if not fitting:
        raise SelfdebugError(f"no sample fits in {policy.window} tokens; use a larger model")
    if (left_out := len(examples) - len(fitting)) and is_main():
        say(f"Left out as longer than the model's {policy.window} tokens: {left_out}")

    def teach(batch: list[Example], step: int) -> Figures:
        tokens, total = sum(each.written for each in batch), 0.0
        for chosen in policy.passes(batch):
            read = policy.read([batch[at] for at in chosen])
            loss = -torch.cat([likelihoods for likelihoods, _ in read]).sum() / tokens
            torch.autograd.backward(loss)
            total += loss.item()
        training.update()
        return {"loss": sum(gathered([total]))}

    training.run(policy, fitting, teach, say)
    return training.history()
