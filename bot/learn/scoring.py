"""Rewards a reply by its tests, and by its likeness to the verified replies to the same bug."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from selfdebug.bot.learn.codebleu import codebleu
from selfdebug.bot.learn.dialogue import explanation_in
from selfdebug.bot.learn.rewards import WORST, Reward, explanation_reward, fix_reward
from selfdebug.bot.learn.samples import Fate, Kind, Sample

Similarity = Callable[[str, Sequence[str]], float]


class Scorer:
    def __init__(self, samples: Iterable[Sample], similarity: Similarity | None) -> None:
        self._similarity = similarity
        self._verified: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            if sample.verified:
                self._verified[sample.bug].append(sample)

    def reward(self, sample: Sample) -> Reward:
        """The bug must have a verified fix. If people merged any, only those are the models."""
        verified = self._verified[sample.bug]
        models = [each for each in verified if each.fate is Fate.MERGED] or verified
        fix = WORST
        if sample.code.strip():
            likeness = fmean(codebleu(sample.code, code) for code in {m.code for m in models})
            fix = fix_reward(likeness, 0 if sample.fate is Fate.CLOSED else sample.passed)
        explanations = [explanation_in(m.reply) for m in models if m.kind is Kind.EXPLAINED]
        if sample.kind is not Kind.EXPLAINED or not self._similarity or not any(explanations):
            return Reward(fix)
        if not (explanation := explanation_in(sample.reply)):
            return Reward(fix, WORST)
        similarity = self._similarity(explanation, list(filter(None, explanations)))
        return Reward(fix, explanation_reward(similarity))
