"""What a trigger asks of the pipeline, and what it gets back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.config import Config
from selfdebug.bot.diagnosis.baseline import Baseline
from selfdebug.bot.github.checkout import Checkout
from selfdebug.bot.github.delivery import Target
from selfdebug.bot.recorder import Observer
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.records.task import Failure, Task
from selfdebug.bot.triggers.decide import Ask, Facts, Skip
from selfdebug.bot.triggers.failures import Background, CiFailure
from selfdebug.bot.triggers.handover import Close, Thread
from selfdebug.bot.triggers.known_fixes import Item, KnownFixes
from selfdebug.bot.triggers.runs import RedPull


@dataclass(frozen=True, kw_only=True)
class WorkOrder:
    commit: str
    red_run: int = 0
    """The id of the finished CI run that failed on it, if there is one."""
    merge_into: str = ""
    fork_pull: int = 0
    """The fork's pull request that `commit` comes from."""
    configs: tuple[Config, ...]
    """The first one under which the tests run is used."""
    job: CIJob | None = None
    ci: CiFailure | None = None
    """Limits the work to what that job's log complains of."""
    in_job: bool = False
    """The tests run in the environment of the CI job that selfdebug is a step of."""
    checkout: Checkout | None = None
    """That job's own checkout, which saves a clone."""

    task: Task = field(default_factory=Task)
    issues: tuple[Item, ...] = ()
    """To repair besides the task's causes of failure."""
    unsteady: tuple[Failure, ...] = ()
    """Tests to make fail and repair as flaky, by CI's names."""
    ask: Ask | None = None
    """If a person asked, one repair is made. Otherwise there is one for each cause."""
    as_given: bool = False
    """The task goes straight to its repair, with no look at causes or existing fixes."""
    background: Callable[[Checkout], Background] = lambda _: Background()
    """Called only if something is repaired."""
    recall: Callable[[Sequence[Item]], Facts] | None = None
    """What to decide the items by, in place of the pipeline's own look at GitHub."""

    target: Target
    """Where a fix goes. The pipeline adds what it learns by testing."""
    thread: Thread
    """Where to answer, and so where earlier attempts are noted."""
    pull: RedPull | None = None
    """What also fails on this pull request's base is not repaired."""
    tip_only: bool = False
    """A newer commit on the target's branch ends the work."""
    sweep: bool = False
    """Our open PRs are reviewed and capped, and tests that cannot run raise an error."""
    observer: Observer | None = None
    """By default, the context's."""


@dataclass(frozen=True)
class Repair:
    record: RunRecord
    target: Target
    thread: Thread


@dataclass(kw_only=True)
class WorkResult:
    """Filled in stage by stage, so that an interruption loses no finished repair."""

    conflict: str = ""
    """Why there is no merge to test."""
    notes: tuple[str, ...] = ()
    """On the checkout."""
    config: Config | None = None
    """The one under which the tests ran."""
    baseline: Baseline | None = None
    secrets: tuple[str, ...] = ()
    """To mask in any text that does not come from a record."""
    verdict: RunRecord | None = None
    """Says that the tests could not run (there is then no baseline), or that none was red."""
    items: list[Item] = field(default_factory=list)
    known: KnownFixes = field(default_factory=lambda: KnownFixes(commit=""))
    """Includes these repairs."""
    closings: list[Close] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    interruption: BaseException | None = None

    @property
    def red(self) -> frozenset[str]:
        return frozenset(test.id for test in self.baseline.red) if self.baseline else frozenset()


RunOrder = Callable[[WorkOrder], WorkResult]
"""The pipeline, as a trigger sees it."""
