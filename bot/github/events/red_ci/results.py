"""Gathers what came of a red run, as steps and as one summary."""

from dataclasses import dataclass, field, replace

from selfdebug.bot.github.checkout import Checkout
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.events.context import Context
from selfdebug.bot.github.events.handover import Handover, Note, Propose, Report, Suggest
from selfdebug.bot.github.events.red_ci.runs import Place
from selfdebug.bot.github.events.sweep.claims import Claim, State
from selfdebug.bot.inert import single_line
from selfdebug.bot.records.run import Outcome, RunRecord
from selfdebug.bot.redaction import redact, secrets_in

_WORST_FIRST = (
    Outcome.ERROR,
    Outcome.NOT_FIXED,
    Outcome.FIXED,
    Outcome.FLAKY,
    Outcome.NOT_REPRODUCED,
)


def fix_target(
    repo: str, place: Place, checkout: Checkout, notes: tuple[str, ...], fingerprint: str = ""
) -> Target:
    return Target(
        repo=repo,
        base=place.run.branch,
        merge=checkout.merge,
        fingerprint=fingerprint,
        source=place.number,
        notes=(*notes, f"The red run is {place.run.url}"),
    )


@dataclass
class Results:
    context: Context
    place: Place
    records: list[RunRecord] = field(default_factory=list)
    _steps: dict[str, Propose | Suggest | Report | Note] = field(default_factory=dict)
    """By the key of their status comment, so that none overwrites another."""
    _sentences: dict[str, None] = field(default_factory=dict)

    def say(self, sentence: str) -> None:
        """In the summary alone."""
        self._sentences[self._safe(sentence)] = None

    def tell(self, sentence: str, key: str = "", see: int = 0) -> None:
        """On the pull request too, since its author can act on it."""
        self.say(sentence + (f" See #{see}." if see else ""))
        thread = self.place.thread(key) if key else self.place.workflow_thread
        if self.place.pull:
            note = Note(thread=thread, text=self._safe(sentence), see=see)
            self._steps.setdefault(thread.key, note)

    def claimed(self, claim: Claim) -> None:
        if claim.state is State.DECLINED:
            self.say(f"A person closed #{claim.pull}, the fix for this, so no other is opened.")
        elif claim.state is State.TAKEN_OVER:
            where = f"#{claim.pull}" if claim.pull else "its branch"
            self.say(f"A person is working on the fix in {where}, so it is left alone.")
        else:
            self.say(f"The fix is already in #{claim.pull}.")

    def base_is_red(self, fingerprint: str, fix: int = 0) -> None:
        base = self.place.pull.base if self.place.pull else "the base"
        remedy = "A fix for it is open; once that is merged" if fix else "Once it is fixed"
        self.tell(
            f"The same tests fail on {base}, so this pull request is not the cause. "
            f"{remedy}, update this branch.",
            fingerprint,
            fix,
        )

    def no_repair(self, record: RunRecord, notes: tuple[str, ...]) -> None:
        """The tests could not run, or were not red."""
        self._keep(record)
        thread = self.place.workflow_thread
        if self.place.pull:
            self._steps.setdefault(thread.key, Report(record=record, thread=thread, notes=notes))
        else:
            for note in notes:
                self.say(note)

    def repair(
        self, record: RunRecord, fingerprint: str, checkout: Checkout, notes: tuple[str, ...]
    ) -> None:
        self._keep(record)
        thread, way = self.place.thread(fingerprint), self.context.config.deliver
        step: Propose | Suggest | Report = Report(record=record, thread=thread, notes=notes)
        if record.proof and way == "suggestion" and self.place.pull:
            step = Suggest(record=record, thread=thread, head=self.place.run.commit, notes=notes)
        elif record.proof and way != "comment":  # With no PR to suggest on, it comes as one.
            target = fix_target(self.context.repo, self.place, checkout, notes, fingerprint)
            step = Propose(record=record, target=target, thread=thread)
        self._steps[thread.key] = step

    def handover(self) -> Handover:
        summary = single_line(" ".join(self._sentences), 1000)
        handover = Handover.skipped(summary, *self._steps.values())
        outcomes = {record.outcome for record in self.records}
        worst = next((outcome for outcome in _WORST_FIRST if outcome in outcomes), None)
        return replace(handover, outcome=str(worst)) if worst else handover

    def _keep(self, record: RunRecord) -> None:
        self.records.append(record)
        self.say(record.message.rstrip(".") + ".")

    def _safe(self, text: str) -> str:
        return redact(text, secrets_in(self.context.settings.environ))
