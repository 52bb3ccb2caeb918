"""The tree under repair, with its projects and their sandboxes."""

import errno
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Self

from selfdebug.bot.background import background, is_called_off, is_in_background
from selfdebug.bot.ci.failed_job import CIJob
from selfdebug.bot.ci.recipe import failed_folder
from selfdebug.bot.ci.test_names import match_tests
from selfdebug.bot.config import Config, load_config
from selfdebug.bot.credentials import secret_values
from selfdebug.bot.diagnosis.baseline import Baseline, nothing_to_repair, targets, uncovered
from selfdebug.bot.diagnosis.bug import Bug
from selfdebug.bot.diagnosis.causes import Group, as_cause
from selfdebug.bot.diagnosis.flakiness import provoke
from selfdebug.bot.diagnosis.history.dependency_bisect import installed_versions
from selfdebug.bot.diagnosis.history.last_green import last_green, with_history
from selfdebug.bot.diagnosis.reproduction import Reproduction, Rest
from selfdebug.bot.diagnosis.suspects import rank_suspects
from selfdebug.bot.errors import ConfigError, SelfdebugError
from selfdebug.bot.programmers.model.client import CallStore, ModelClient
from selfdebug.bot.programmers.model.endpoint import preload
from selfdebug.bot.proof.guards.edit import Policy
from selfdebug.bot.proof.reviewer import Reviewer
from selfdebug.bot.proof.whole_ci import WholeCI
from selfdebug.bot.recorder import Observer, OutOfBudget, Recorder
from selfdebug.bot.records.run import Outcome, Reason, Setting
from selfdebug.bot.records.store import RunStore, new_record
from selfdebug.bot.records.task import Failure, Task
from selfdebug.bot.redaction import redact
from selfdebug.bot.repair.amendments import Amendment, Memory
from selfdebug.bot.repair.issue_test import issue_cause
from selfdebug.bot.repair.jobs import Jobs, as_written, is_not_about_tests
from selfdebug.bot.repair.monorepo import MANIFESTS, layout_of, names_project
from selfdebug.bot.repair.projects import Project, Projects, has_own_recipe
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.settings import Settings
from selfdebug.bot.snapshot import Snapshot, find_root, take_snapshot
from selfdebug.sandbox.contract import Cancelled, SandboxError, SandboxOptions, Source
from selfdebug.sandbox.runner.warm_pool import WarmPool


@dataclass(eq=False)
class NothingToRepair(Exception):
    """The whole baseline does not bear out the first look."""

    outcome: Outcome
    reason: Reason
    message: str


class Workspace:
    """Everything is built on first use, and shared by any number of repairs."""

    def __init__(
        self,
        root: Path,
        config: Config,
        settings: Settings,
        observer: Observer | None = None,
        *,
        job: CIJob | None = None,
        name: str = "",
        cache_scope: str = "",
        branch: str = "",
        own_checkout: bool = True,
        untracked: bool = True,
        commit: str = "",
        calls: CallStore | None = None,
    ) -> None:
        """`root` is a git repo's top folder, and `name` stands for it in records.

        `job` is the failed CI job, which fills in what the config leaves open.
        `own_checkout` is false for a clone that we made, in which no `.venv` is trusted. With
        `commit`, that commit is repaired and not the working tree. Only workspaces with the same
        `cache_scope`, by default the name, share cached environments, and only those with the same
        `branch`, by default the checkout's, share their jobs' packages.
        """
        self._root, self.config, self.settings = root, config, settings
        self.job = job
        self._watcher = observer or Observer()
        self._observer = replace(self._watcher, say=self._note_step)
        self._step = ""
        self._hung: list[str] = []
        self._name = name or str(root)
        self._cache_scope, self._branch = cache_scope or self._name, branch
        self._own_checkout, self._untracked, self._commit = own_checkout, untracked, commit
        self.calls = calls
        self._resources = ExitStack()
        self._snapshot: Snapshot | None = None
        self._amendment: Amendment | None = None
        self._built: dict[str, Jobs] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def baseline(self, task: Task | None = None) -> Baseline:
        """What is red, found once and at no cost in tokens. Raises what `repair` would record."""
        return self._projects.baseline(task or Task())

    @contextmanager
    def recording(self, task: Task, config: Config) -> Iterator[Recorder]:
        """Begin a run record. Whatever stops the work becomes its outcome, and is not raised."""
        store = RunStore(self.settings.home)
        recorder = Recorder(
            new_record(self._name), store, config.budget, self._observer, self.settings.secrets
        )
        # First, as an issue or a log may quote one of the repo's secrets.
        with suppress(SelfdebugError, OSError):  # The work meets that error again, on record.
            recorder.hide(self.secrets)
        cause = issue_cause(task.issue) if task.issue else None
        recorder.update(task=replace(task, passed=()), cause=cause)
        with _errors_as_outcomes(recorder, partial(self.phase, recorder)):
            yield recorder

    def phase(self, recorder: Recorder, stop: BaseException) -> str:
        """Where a run was when it stopped, with any test that hung or was still running."""
        record, phase = recorder.record, "while reproducing the failure"
        if record.rounds:
            phase = f"in round {len(record.rounds)}"
        elif record.test_rounds:
            phase = "while writing the issue's test"
        step = "" if self._step.startswith("Round ") else single_line(self._step, 100)
        hung = f"{', '.join(self._hung[:3])} hung" if self._hung else ""
        details = [step and f"last step: {step}", *getattr(stop, "__notes__", ()), hung]
        return f"{phase} ({told})" if (told := "; ".join(filter(None, details))) else phase

    @property
    def snapshot(self) -> Snapshot:
        if self._snapshot is None:
            self._snapshot = self._resources.enter_context(
                take_snapshot(self._root, untracked=self._untracked, commit=self._commit)
            )
            if left_out := self._snapshot.left_out:
                names = single_line(", ".join(left_out), 1000)
                self._observer.warn(
                    f"Left out as credentials (`git add` any that tests need): {names}"
                )
        return self._snapshot

    @cached_property
    def secrets(self) -> tuple[str, ...]:
        """The values to mask: the operator's, and those that the repo's files hold."""
        snapshot = self.snapshot
        left_out = (self._root / path for path in snapshot.left_out)
        with ThreadPoolExecutor(1, "history") as pool:
            # Git can copy it meanwhile. If that fails, it fails again where it is needed.
            pool.submit(lambda: snapshot.history)
            return (*self.settings.secrets, *secret_values(snapshot.tree, left_out))

    def first_look(self, task: Task) -> Baseline | None:
        """A part of the baseline in which the task's tests are red; None if the whole is known."""
        preload()
        look = self._projects.project_for(task, early=True).first_look(task)
        return look[1] if look else None

    def reproduce(
        self, task: Task, recorder: Recorder, meanwhile: ExitStack | None = None
    ) -> Reproduction:
        """Run the tests, and gather the evidence on the failures that the task is about.

        With `meanwhile`, the baseline may go on in the background until that is closed.
        """
        # A given commit is judged the same on every machine, whatever runs are stored there.
        if self._own_checkout and not (task.green or self._commit):
            task = replace(task, green=last_green(RunStore(self.settings.home), self._name))
        recorder.update(commit=self.snapshot.commit, uncommitted=self.snapshot.uncommitted)
        if recorder.record.programmer == "model":
            preload()
        project = self._projects.project_for(task, early=meanwhile is not None)
        recorder.update(setting=_setting(project))
        if not (meanwhile and (look := project.first_look(task))):
            return self._reproduction(project, project.baseline(task), task, recorder)

        asked, part = look
        early = self._reproduction(project, part, task, recorder)
        held = meanwhile.enter_context(ExitStack())

        def finish_baseline() -> Baseline:
            baseline = project.baseline(asked)
            project.runner.expect(baseline.sandboxes_for_proof)
            return baseline

        running = held.enter_context(background(1, may_stop=True)).submit(finish_baseline)

        @cache
        def settle() -> Reproduction:
            if not running.done():
                recorder.say("Waiting for the rest of the tests without the patch")
                early.runner.environment.want_baseline()
            with recorder.off_the_clock():
                baseline = running.result()
            # The caller may have narrowed the task to what the first look showed.
            whole = replace(task, tests=asked.tests, reported=asked.reported)
            red = self._reproduction(project, baseline, whole, recorder, early.bug.failures[0])
            meanwhile.enter_context(closing(red.warm))
            if not red.bug.failures:
                raise NothingToRepair(*nothing_to_repair(red.bug.task, baseline))
            return red

        return replace(early, rest=Rest(running, settle, held.close))

    def _reproduction(
        self,
        project: Project,
        baseline: Baseline,
        task: Task,
        recorder: Recorder,
        shown: Group = (),
    ) -> Reproduction:
        """The cause that a programmer has been `shown` stays the first."""
        snapshot, known = self.snapshot, {test.id for test in shown}
        self._hung = [test.id for test in baseline.red if test.kind == "Timeout"]
        if self._own_checkout and task.tests:
            task = replace(task, tests=_tests_named(task.tests, baseline))
        runner = baseline.holding(project.runner)
        if task.flaky:
            runner, baseline = provoke(runner, baseline, task.tests, snapshot.tree, recorder.say)
        setting = replace(_setting(project, baseline.command), amendment=self.amendment.as_config)
        groups: tuple[Group, ...] = () if task.issue else targets(task, baseline)
        groups = tuple(sorted(groups, key=lambda group: known.isdisjoint(t.id for t in group)))
        earlier = recorder.record.findings if shown else ()
        aimed_at = {test.id for test in groups[0]} if groups else set()
        recorder.update(
            cause=as_cause(groups[0]) if groups else recorder.record.cause,
            remaining=tuple(c for c in baseline.causes if aimed_at.isdisjoint(c.tests)),
            flaky=baseline.flaky,
            setting=setting,
            findings=tuple(dict.fromkeys((*baseline.findings, *earlier))) if groups else (),
        )
        bug = Bug(
            task=task,
            tree=snapshot.tree,
            test_files=baseline.test_files,
            test_command=setting.test_command,
            directory=setting.directory,
            checks=runner.environment.recipe.checks,
            python_version=runner.environment.python_version,
            failures=groups + uncovered(groups, baseline),
            findings=recorder.record.findings,
            coverage=baseline.coverage if groups else {},
        )
        bug = with_history(bug, snapshot)
        return Reproduction(
            bug=replace(bug, suspects=rank_suspects(bug)) if groups or task.issue else bug,
            baseline=baseline,
            snapshot=snapshot,
            runner=runner,
            warm=WarmPool(runner, baseline.suite),
            meter=recorder,
        )

    def policy(self, recorder: Recorder) -> Policy:
        return Policy(
            protect=self.config.protect,
            unprotect=self.config.unprotect,
            allow_packages=self.config.allow_packages,
            secrets=self.settings.secrets,
        )

    def client(self, model: str, config: Config) -> ModelClient:
        url, key = self.settings.base_url, self.settings.api_key
        return ModelClient(model, url, key, config.prices, self.secrets, self.calls, config)

    @contextmanager
    def reviewer(self, model: str, red: Reproduction, config: Config) -> Iterator[Reviewer]:
        client = self.client(model, config)
        with closing(client), closing(Reviewer(client, red)) as reviewer:
            yield reviewer

    def other_projects(self, task: Task) -> WholeCI:
        return self._projects.besides(task)

    def project_for(self, task: Task) -> Project:
        return self._projects.project_for(task)

    @cached_property
    def memory(self) -> Memory:
        return Memory.of(self.settings.home, self._cache_scope, self.job, self.snapshot.tree)

    @property
    def amendment(self) -> Amendment:
        return self._amendment or self.memory.recall()

    def amend(self, amendment: Amendment) -> None:
        self._amendment = amendment

    @property
    def _projects(self) -> Jobs:
        self._amendment = amendment = self.amendment
        if amendment.as_config not in self._built:
            self._built[amendment.as_config] = self._lay_out(amendment.on(self.config))
        return self._built[amendment.as_config]

    def _lay_out(self, config: Config) -> Jobs:
        mask = partial(redact, secrets=self.secrets)
        source = Source(
            folder=self.snapshot.folder,
            origin=self._root if self._own_checkout else None,
            history=self.snapshot.history,
            version=self.snapshot.version,
            cache_scope=self._cache_scope,
            # A model may have amended these keys, and so have had a hand in the install.
            branch_scope=repr((self._branch_or_tree, config.prepare, config.setup, config.env)),
        )
        options = SandboxOptions(
            cache=self.settings.home / "cache",
            host_env=self.settings.environ,
            isolation=self.settings.isolation,
            toolchain=self.settings.toolchain,
            index_credentials=self.settings.index_credentials,
            limits=self.config.sandbox_limits,
            cancelled=lambda: is_called_off() or self._observer.cancelled(),
            say=lambda message: self._observer.say(mask(message)),
            on_warning=lambda message: self._observer.warn(mask(message)),
        )
        tree = self.snapshot.tree
        make = partial(
            Project, tree=tree, source=source, options=options, resources=self._resources
        )
        if has_own_recipe(config) and is_not_about_tests(source.folder, self.job):
            job_alone = as_written(config).overridden(python=config.python)
            layout = [(job_alone, self.job, frozenset([""])), *layout_of(config, tree)]
        else:
            layout = layout_of(
                config, tree, self.job, failed_folder(source.folder, config, self.job)
            )
        projects = [make(config=own, job=job, uses=uses) for own, job, uses in layout]
        searched = projects[:1] if names_project(self.config, self.job) else projects
        return Jobs(Projects(projects, searched), config, self.job, make, self._asks_about_all)

    @property
    def _branch_or_tree(self) -> str:
        """Code of unknown origin shares only with itself."""
        patches, is_checked_out = self.snapshot.patches, self._own_checkout and not self._commit
        head = patches.git.maybe("symbolic-ref", "HEAD") if is_checked_out else ""
        return self._branch or head or patches.base

    @property
    def _asks_about_all(self) -> bool:
        """A `test` in the repo's config says how to test. One that a user types says what to."""
        config = self.config
        with suppress(ConfigError):
            if config.test and config.test == load_config(self.snapshot.folder).test:
                config = config.model_copy(update={"test": ""})
        return not names_project(config, self.job)

    def _note_step(self, message: str) -> None:
        if not is_in_background():
            self._step = message
            self._watcher.say(message)


def _tests_named(names: Sequence[str], baseline: Baseline) -> tuple[str, ...]:
    """The ids that a person means, who may name a test in short, or its class or file."""
    ids: list[str] = []
    for name in names:
        if not (found := match_tests([Failure(test=name, message="")], baseline.suite.results)):
            red = ", ".join(test.id for test in baseline.red[:3]) or "none"
            raise SelfdebugError(f"no test is named {name!r}; name one that fails (here: {red})")
        ids += sorted(found)
    return tuple(dict.fromkeys(ids))


def _setting(project: Project, command: str = "") -> Setting:
    runner, job = project.runner, project.job
    environment, recipe = runner.environment, runner.environment.recipe
    return Setting(
        isolation=environment.isolation.value,
        toolchain=environment.toolchain.value,
        python=environment.python_version,
        test_command=command or recipe.test,
        checks=recipe.checks,
        job=f"{job.workflow}: {job.name}" if job and job.workflow else "",
        setup=recipe.setup or (),
        directory=recipe.directory,
        versions=installed_versions(runner),
    )


@contextmanager
def _errors_as_outcomes(
    recorder: Recorder, phase: Callable[[BaseException], str]
) -> Iterator[None]:
    try:
        yield
    except NothingToRepair as found:
        recorder.finish(found.outcome, found.reason, found.message)
    except OutOfBudget as stop:
        recorder.finish(Outcome.NOT_FIXED, Reason.BUDGET, f"Stopped {phase(stop)}: {stop}")
    except Cancelled as stop:
        recorder.finish(Outcome.NOT_FIXED, Reason.CANCELLED, f"Cancelled {phase(stop)}")
    except KeyboardInterrupt as stop:
        recorder.finish(Outcome.NOT_FIXED, Reason.CANCELLED, f"Interrupted {phase(stop)}")
        raise
    except SandboxError as error:
        recorder.finish(
            Outcome.ERROR,
            Reason.ENVIRONMENT,
            str(error),
            details=error.output,
            retryable=error.retryable,
        )
    except SelfdebugError as error:
        recorder.finish(Outcome.ERROR, Reason(error.reason), str(error), retryable=error.retryable)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = f"the disk is full at {error.filename or tempfile.gettempdir()}; make room"
            recorder.finish(Outcome.ERROR, Reason.ENVIRONMENT, message)
            return
        message = f"selfdebug itself failed ({error!r}); please report it with the run record"
        recorder.finish(Outcome.ERROR, Reason.INTERNAL, message, details=traceback.format_exc())


_PROJECT_FILES = (*MANIFESTS, "pytest.ini", "tox.ini", "manage.py")


def locate(path: Path) -> tuple[Path, Config]:
    """A path inside a repo means the whole repo, or the nearest project that holds the path."""
    root = find_root(path)
    config = load_config(root)
    folder = path.resolve()
    while not config.directory and root in folder.parents:
        directory = folder.relative_to(root).as_posix()
        is_listed = any(project.directory == directory for project in config.projects)
        if is_listed or any((folder / name).is_file() for name in _PROJECT_FILES):
            return root, config.overridden(directory=directory)
        folder = folder.parent
    return root, config
