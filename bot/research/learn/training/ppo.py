"""LeDex's PPO: the explanation and the fix are each rewarded on their own tokens."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.records.run import Message
from selfdebug.bot.research.learn.rewards import Reward, Scorer, advantages, centred, token_rewards
from selfdebug.bot.research.learn.samples import Kind, Sample, explanation_in
from selfdebug.bot.research.learn.training.devices import gathered, is_main, on_main, own_share
from selfdebug.bot.research.learn.training.embedder import Embedder
from selfdebug.bot.research.learn.training.generation import generate
from selfdebug.bot.research.learn.training.policy import Example, Policy, Tokens
from selfdebug.bot.research.learn.training.run import Figures, Plan, TrainingRun

# The paper states none of these; they are the defaults of trl's former PPO trainer.
CLIP = 0.2
VALUE_WEIGHT = 0.1
TEMPERATURE = 0.8
"""Of fresh rollouts, as in the paper's sampling."""

Relabel = Callable[[Sequence[tuple[Sample, str]]], list[Sample]]
"""Runs the tests on other replies to the samples' prompts."""


@dataclass(frozen=True, kw_only=True)
class Options:
    embedder: str
    rollouts: int = 0
    """Fresh replies to each prompt; with 0, the stored ones are used."""
    reply_tokens: int = 512
    kl: float = 0.05
    updates: int = 4
    separate: bool = False
    centre: bool = False


@dataclass(frozen=True)
class _Trajectory:
    example: Example
    explained: int
    reward: Reward


@dataclass(frozen=True)
class _Target:
    """Fixed before the first update on a batch."""

    likelihoods: Tensor
    advantages: Tensor
    returns: Tensor
    kl: float


def clipped_loss(likelihoods: Tensor, before: Tensor, advantage: Tensor) -> Tensor:
    ratio = (likelihoods - before).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage).sum()


def explanation_tokens(policy: Policy, answer: Tokens) -> int:
    """With the mark that starts the fix, or stopping early would escape a bad reward.

    Found in the tokens that were sampled, since the text may split into others.
    """

    def has_ended(count: int) -> bool:
        text = policy.text(answer[:count])
        return explanation_in(text) != text.strip()

    return bisect_left(range(len(answer)), True, key=has_ended)


def reinforce(
    samples: Sequence[Sample],
    plan: Plan,
    options: Options,
    out: Path,
    say: Callable[[str], None],
    relabel: Relabel | None = None,
) -> list[Figures]:
    """A batch counts prompts. Fresh rollouts need `relabel` in the main process."""
    assert relabel or not (options.rollouts and is_main())
    fixed = {sample.bug for sample in samples if sample.verified and sample.bug}
    if not fixed:
        raise SelfdebugError("the data has no verified fix to reward likeness to; collect more")
    training = TrainingRun(plan, samples, out, "rl", options)
    if training.is_finished:
        return training.history()
    explains = any(sample.kind is Kind.EXPLAINED for sample in samples)
    scorer = Scorer(samples, Embedder(options.embedder) if explains else None)
    learner = _Learner(plan, options, training, scorer, relabel)
    groups: dict[tuple[Message, ...], list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.bug in fixed and learner.fits(sample):
            groups[sample.prompt].append(sample)
    if not groups:
        raise SelfdebugError("no fixed sample fits in the model's window; use a larger model")
    head = dict(learner.value_head.named_parameters("value_head"))
    training.run(learner.policy, list(groups.values()), learner.teach, say, head)
    return training.history()


class _Learner:
    def __init__(
        self,
        plan: Plan,
        options: Options,
        training: TrainingRun,
        scorer: Scorer,
        relabel: Relabel | None,
    ) -> None:
        self._plan = plan
        self._options = options
        self._training = training
        self._scorer = scorer
        self._relabel = relabel
        self._temperature = TEMPERATURE if options.rollouts else 1
        self.policy = Policy(plan.model, frozen=bool(plan.lora))
        # With an adapter, the model that it started from is the same one without it.
        self._start = None if plan.lora else Policy(plan.model)
        if plan.lora:
            self.policy.add_adapter(plan.lora, plan.seed)
        self.value_head = torch.nn.Linear(self.policy.width, 1, device=self.policy.device)
        for weight in self.value_head.parameters():
            torch.nn.init.zeros_(weight)

    def fits(self, sample: Sample) -> bool:
        example = self.policy.examples(sample)[-1]
        answer = self._options.reply_tokens if self._options.rollouts else len(example.answer)
        return len(example.prompt) + answer <= self.policy.window

    def teach(self, batch: list[list[Sample]], step: int) -> Figures:
        trajectories, seen = [], []
        for group in self._replies(batch, step):
            rewards = [self._scorer.reward(sample) for sample, _ in group]
            seen += [(r.total, s.verified) for r, (s, _) in zip(rewards, group, strict=True)]
            if self._options.centre and len(group) > 1:
                rewards = centred(rewards)
            for (sample, example), reward in zip(group, rewards, strict=True):
                explains = sample.kind is Kind.EXPLAINED and not example.given
                explained = explanation_tokens(self.policy, example.answer) if explains else 0
                trajectories.append(_Trajectory(example, explained, reward))
        targets: dict[int, _Target] = {}
        losses = [self._update(trajectories, targets) for _ in range(self._options.updates)]
        return {
            "reward": fmean(reward for reward, _ in seen),
            "fixed": fmean(verified for _, verified in seen),
            "kl": fmean(gathered([target.kl for target in targets.values()])),
            "value_loss": sum(gathered(losses[:1])),
        }

    def _replies(self, batch: list[list[Sample]], step: int) -> list[list[tuple[Sample, Example]]]:
        policy, count = self.policy, self._options.rollouts
        if not count:
            return [[(s, each) for s in group for each in policy.examples(s)] for group in batch]
        asked = [group[0] for group in batch for _ in range(count)]
        prompts = [policy.prompt(sample.prompt) for sample in asked]
        own, most = own_share(range(len(asked))), self._options.reply_tokens
        seeds = [self._plan.seed_at(step) * 1_000_003 + at for at in own]
        made = generate(policy, [prompts[at] for at in own], seeds, most, TEMPERATURE)
        answers = dict(gathered([(own[nth], answer) for nth, answer in made]))
        replies = [(sample, policy.text(answers[at])) for at, sample in enumerate(asked)]
        labelled = on_main(lambda: self._relabel(replies) if self._relabel else [])
        pairs = [(s, Example(prompts[at], answers[at])) for at, s in enumerate(labelled)]
        return [pairs[at : at + count] for at in range(0, len(pairs), count)]

    def _update(self, trajectories: list[_Trajectory], targets: dict[int, _Target]) -> float:
        """One update from the whole batch. The first fills `targets`, which saves a pass."""
        examples = [each.example for each in trajectories]
        tokens, value_loss = sum(each.written for each in examples), 0.0
        for chosen in self.policy.passes(examples):
            taken = [examples[at] for at in chosen]
            at_start = [] if chosen[0] in targets else self._likelihoods_at_start(taken)
            losses = []
            for row, (likelihoods, states) in enumerate(self.policy.read(taken, self._temperature)):
                at, values = chosen[row], self.value_head(states)[:, 0]
                if at_start:
                    targets[at] = self._target(trajectories[at], likelihoods, at_start[row], values)
                target = targets[at]
                missed = (values - target.returns).square().sum()
                gain = clipped_loss(likelihoods, target.likelihoods, target.advantages)
                losses.append(gain + VALUE_WEIGHT * missed)
                value_loss += missed.item() / tokens
            torch.autograd.backward(torch.stack(losses).sum() / tokens)
        self._training.update()
        return value_loss

    def _likelihoods_at_start(self, examples: Sequence[Example]) -> list[Tensor]:
        with torch.no_grad():
            if self._start:
                read = self._start.read(examples, self._temperature)
            else:
                with self.policy.model.disable_adapter():
                    read = self.policy.read(examples, self._temperature)
        return [likelihoods for likelihoods, _ in read]

    def _target(
        self, trajectory: _Trajectory, likelihoods: Tensor, at_start: Tensor, values: Tensor
    ) -> _Target:
        likelihoods, values = likelihoods.detach(), values.detach()
        drift, explained = likelihoods - at_start, trajectory.explained
        rewards = token_rewards(trajectory.reward, explained, (self._options.kl * drift).tolist())
        cut = explained if self._options.separate and explained < len(rewards) else 0
        gains = values.new_tensor(advantages(rewards, values.tolist(), cut))
        return _Target(likelihoods, gains, gains + values, drift.sum().item())
