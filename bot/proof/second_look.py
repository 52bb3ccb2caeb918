"""Asks whether a patch that passes is also right: signals, old code beside new, and a reviewer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.patch import Author, Comparison, Pair, Patch
from selfdebug.bot.proof.cases import describe
from selfdebug.bot.proof.guards.signals import Doubt, signals
from selfdebug.bot.proof.guards.values import NOTHING_TO_LOOP_OVER, tests_a_loop
from selfdebug.bot.proof.proof import Proven
from selfdebug.bot.proof.reviewer import Opinion, Reviewer
from selfdebug.bot.proof.watcher import Endless
from selfdebug.bot.recorder import Recorder
from selfdebug.bot.records.run import Case, CaseResult, Review, Verdict
from selfdebug.bot.sanitize import counted, single_line
from selfdebug.sandbox.contract import Changes

MOST_RETURNS = 2
"""How often a patch that passes goes back to the programmer."""
_SHOWN = 8
_DOUBTED = 3
_REGRESSED = "A reviewer's case passed before, and fails now: "
_EMPTY = ("[]", "()", "{}", "set()")

_AGAIN = (
    "Mend the cause of each, and submit the whole patch again. If a case is wrong, or the "
    "behaviour is intended, leave it and say why at the end of your explanation; the patch may "
    "then be the same. The explanation becomes the pull request's, so keep it complete."
)


@dataclass(frozen=True, kw_only=True)
class Passed:
    """A patch that is proven, and what a second look made of it."""

    patch: Patch
    proven: Proven
    doubts: tuple[str, ...]
    review: Review | None = None
    feedback: str = ""
    """What the programmer could still mend."""
    round: int = 0
    """In which the programmer sent it."""

    @classmethod
    def as_it_is(cls, patch: Patch, proven: Proven) -> "Passed":
        return cls(patch=patch, proven=proven, doubts=(*patch.doubts, *proven.doubts))

    @property
    def unmet(self) -> set[str]:
        return set(self.review.named(CaseResult.NOT_FIXED)) if self.review else set()

    @property
    def faults(self) -> tuple[int, int]:
        return len(self.doubts), len(self.unmet)

    def with_cases(self, cases: tuple[Case, ...]) -> "Passed":
        """In place of those that it had."""
        review = replace(self.review or Review(), cases=cases)
        broken = (_REGRESSED + name for name in review.named(CaseResult.REGRESSED))
        others = (doubt for doubt in self.doubts if not doubt.startswith(_REGRESSED))
        return replace(self, review=review, doubts=(*others, *broken))

    def record(self, recorder: Recorder) -> None:
        """As the end of the current round."""
        left = f"proven, but {counted(len(self.unmet), 'case')} not fixed"
        recorder.update_round(
            verdict=Verdict.NEEDS_REVIEW if self.doubts else Verdict.PROVEN,
            summary=single_line(next(iter(self.doubts), left if self.unmet else "proven")),
            feedback=self.feedback,
        )


class SecondLook:
    """Looks at each patch that passes, and keeps the best."""

    def __init__(
        self, red: Reproduction, reviewer: Reviewer | None = None, *, listens: bool = False
    ) -> None:
        """`listens` says that the programmer can use feedback."""
        self._red, self._reviewer = red, reviewer
        self._returns = MOST_RETURNS if listens else 0
        self._seen: list[Passed] = []
        self.best: Passed | None = None

    def at(self, patch: Patch, proven: Proven, *, round_number: int = 0) -> Passed:
        """With feedback only if the patch should go back."""
        earlier = self._seen[-1] if self._seen else None
        is_repeat = earlier is not None and earlier.proven.changes == proven.changes
        if earlier and is_repeat and earlier.patch.explanation == patch.explanation:
            return replace(earlier, feedback="")
        passed = replace(self._look(patch, proven), round=round_number)
        self._seen.append(passed)
        self._keep_better(passed)
        is_last = is_repeat or len(self._seen) > self._returns
        return replace(passed, feedback="") if is_last else passed

    def _keep_better(self, later: Passed) -> None:
        """An earlier patch stays only if it also does better on the cases written since."""
        best, self.best = self.best, later
        if not best or best.proven.changes == later.proven.changes or later.faults <= best.faults:
            return
        if self._reviewer and best.review:
            best = best.with_cases(self._reviewer.cases_on(self._own(best.proven)))
        if best.faults < later.faults:
            self.best = best

    def _own(self, proven: Proven) -> Changes:
        return {p: f for p, f in proven.changes.items() if p not in self._red.runner.issue_test}

    def _look(self, patch: Patch, proven: Proven) -> Passed:
        bug, own, compared = self._red.settled.bug, self._own(proven), proven.comparison
        raised = (*signals(own, bug), *doubts_from(compared))
        raised += tuple(_emptied(compared)) if tests_a_loop(bug) else ()
        differences = differences_in(compared)

        opinion = Opinion()
        if self._reviewer and patch.author is Author.PROGRAMMER and not proven.unfinished:
            opinion = self._reviewer.review(replace(patch, changes=own), raised, differences)
        cleared = {d.text: why for d in raised if (why := opinion.cleared.get(d.text))}
        stated = (*(doubt.text for doubt in raised if doubt.text not in cleared), *opinion.doubts)
        review = Review(
            differences=differences,
            cleared=tuple(f"{text} The reviewer: {why}" for text, why in cleared.items()),
            note=opinion.note,
        )
        return Passed(
            patch=patch,
            proven=proven,
            doubts=(*patch.doubts, *proven.doubts, *stated),
            review=review,
            feedback=proven.unfinished or _feedback(stated, opinion),
        ).with_cases(tuple(opinion.cases.values()))


def _feedback(doubts: Sequence[str], opinion: Opinion) -> str:
    failing = [
        describe(n, c, command=True) for n, c in opinion.cases.items() if not c.result.passes
    ]
    if not (doubts or failing):
        return ""
    parts = ["The patch passes the tests. A second look found more."]
    if doubts:
        parts.append("Doubts, any of which keeps it from counting as a fix:")
        parts.append("\n".join(f"- {doubt}" for doubt in doubts))
    if failing:
        parts += ["A reviewer wrote these cases, which fail with the patch:", *failing]
    if opinion.advice:
        parts.append(f"The reviewer's notes:\n{opinion.advice}")
    return "\n\n".join([*parts, _AGAIN])


def doubts_from(seen: Comparison) -> Iterator[Doubt]:
    """One for each function. A reviewer may find that the change is meant."""
    changed = [p for p in seen.passing if not p[0].varied and p[0].result != p[1].result]
    crashed = [pair for pair in seen.crashes if pair in seen.passing]
    for lead, pairs in (
        ("A call that a passing test makes comes out differently", changed),
        ("A variation of a passing test's call now crashes", crashed),
    ):
        first = {pair[0].function: pair for pair in reversed(pairs)}
        for pair in list(first.values())[:_DOUBTED]:
            yield Doubt(f"{lead}: {_sentence(pair)}", about_values=True)


def _emptied(seen: Comparison) -> Iterator[Doubt]:
    """What holds for every item also holds when there is none."""
    made = [(old, new) for old, new in seen.failing if not (old.varied or old.error)]
    for function in dict.fromkeys(old.function for old, _ in made):
        pairs = [pair for pair in made if pair[0].function == function]
        lost = [pair for pair in pairs if pair[0].shown not in _EMPTY]
        if lost and all(new.shown in _EMPTY for _, new in pairs):
            yield Doubt(f"{_sentence(lost[0])} That {NOTHING_TO_LOOP_OVER}.", about_values=True)


def differences_in(seen: Comparison) -> tuple[str, ...]:
    """Those that can be read: real calls first, and the variations' new errors next."""
    pairs = [
        (old, new)
        for old, new in (*seen.passing, *seen.failing)
        if old.result != new.result and old.shown != new.shown and "'..." not in old.call
    ]
    pairs.sort(key=lambda pair: (pair[0].varied, pair[0].error == pair[1].error))
    return tuple(dict.fromkeys(map(_sentence, pairs)))[:_SHOWN]


def _sentence(pair: Pair) -> str:
    call, old, new = (_quoted(text) for text in (pair[0].call, pair[0].shown, pair[1].shown))
    if old == new:
        return f"{call} leaves its result or its arguments in another state."
    was = f"raised {_quoted(pair[0].error)}" if pair[0].error else f"gave {old}"
    now = f"raises {_quoted(pair[1].error)}" if pair[1].error else f"gives {new}"
    was = "was stopped as too slow" if pair[0].error == Endless.__name__ else was
    now = "is stopped as too slow" if pair[1].error == Endless.__name__ else now
    return f"{call} {was}, and now {now}."


def _quoted(text: str) -> str:
    return "`" + single_line(text, 300).replace("`", "'") + "`"
