"""Works through a sweep's items, within its caps. It asks GitHub nothing, so no fault there can
lose a repair that has been paid for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from selfdebug.bot.errors import ConfigError
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.github.events.context import Context
from selfdebug.bot.github.events.deliver import status_marker
from selfdebug.bot.github.events.handover import Propose, Report, Row
from selfdebug.bot.github.events.ledger import Ledger
from selfdebug.bot.github.events.sweep.claims import Claim, State
from selfdebug.bot.github.events.sweep.items import Item
from selfdebug.bot.github.events.sweep.memory import Memory
from selfdebug.bot.records.run import Reason, RunRecord
from selfdebug.bot.records.task import Task
from selfdebug.bot.repair.choose import choose_programmer
from selfdebug.bot.repair.repairer import Repairer

STOPS_ALL = (Reason.MODEL, Reason.CONFIG, Reason.CANCELLED)
"""What ends one repair for such a reason would end the next too."""


@dataclass(kw_only=True)
class Repairs:
    context: Context
    repairer: Repairer
    items: Sequence[Item]
    memory: Memory
    ledger: Ledger
    open_pulls: int
    notes: tuple[str, ...] = ()
    steps: list[Propose | Report] = field(default_factory=list)
    _obstacles: dict[str, str] = field(default_factory=dict)

    def run(self) -> None:
        tried: set[str] = set()
        # New work goes first, or what cannot be fixed would use up the caps day after day.
        for item in sorted(self.items, key=lambda item: bool(self.memory.last_attempt(item))):
            key = self.memory.thread(item).key
            if key in tried or not self.memory.needs_repair(item):
                continue
            if obstacle := self._obstacle(item):
                self._obstacles[item.fingerprint] = obstacle
                continue
            tried.add(key)
            self.context.watcher.say(f"Repairing {item.what}")
            config = self.ledger.narrow(self.context.config)
            self._keep(item, self.repairer.repair(self._task(item), config))

    def row(self, item: Item) -> Row:
        return self.memory.row(item, self._obstacles.get(item.fingerprint, ""))

    def _obstacle(self, item: Item) -> str:
        config = self.context.config
        if item.issue:
            try:
                choose_programmer(config, self.context.settings, item.task)
            except ConfigError as error:
                return str(error)
        most = config.sweep.max_open_prs
        if self._opens_pulls and not self.memory.to_redo(item) and self.open_pulls >= most:
            return f"waiting, as the cap sweep.max_open_prs ({most}) is reached"
        if any(step.record.reason in STOPS_ALL for step in self.steps):
            return "waiting, as an earlier repair could not finish"
        cap = self.ledger.cap_reached(config)
        return cap and f"waiting. {cap}"

    def _task(self, item: Item) -> Task:
        """A redo is of all that the PR fixed and that still fails."""
        redo = self.memory.to_redo(item)
        if item.issue or redo is None:
            return item.task
        covered = (other for other in self.items if redo.covers(other))
        return Task(tests=tuple(test for other in covered for test in other.task.tests))

    def _keep(self, item: Item, record: RunRecord) -> None:
        thread, redo = self.memory.thread(item), self.memory.to_redo(item)
        marker = status_marker(thread, record)
        self.ledger = self.ledger.plus(record)
        if not (record.proof and self._opens_pulls):
            self.steps.append(Report(record=record, thread=thread, notes=self.notes))
            self.memory = self.memory.with_attempt(marker)
            return
        target = Target(
            repo=self.context.repo,
            base=self.context.default_branch,
            fingerprint=thread.key,
            # A sweep takes long enough for a busy branch to move every time.
            allow_moved=True,
            source=item.issue,
            closes=bool(item.issue),
            notes=self.notes,
        )
        self.steps.append(Propose(record=record, target=target, thread=thread))
        self.open_pulls += redo is None
        claim = redo or Claim(state=State.OPEN, fingerprint=thread.key, issue=item.issue)
        claim = replace(claim, state=State.OPEN, tests=frozenset(marker.tests))
        self.memory = self.memory.with_claim(claim)

    @property
    def _opens_pulls(self) -> bool:
        # A suggestion needs a PR to be made on, and the default branch has none.
        return self.context.config.deliver != "comment"
