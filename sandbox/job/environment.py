"""The machine that a job's first run left, and the sandboxes that are opened on copies of it."""

import json
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfdebug.sandbox import files
from selfdebug.sandbox.contract import (
    Changes,
    Completed,
    Isolation,
    Limits,
    Recipe,
    Sandbox,
    Source,
    Toolchain,
)
from selfdebug.sandbox.environment import StatefulSandbox, sandbox_spec
from selfdebug.sandbox.install.access import Access, open_access
from selfdebug.sandbox.install.index import Index
from selfdebug.sandbox.install.store import Store
from selfdebug.sandbox.isolation.launch import MEGABYTE
from selfdebug.sandbox.isolation.session import SandboxPaths, Session, merge_env, running
from selfdebug.sandbox.job import machine
from selfdebug.sandbox.job.first_run import Facts, sites_of
from selfdebug.sandbox.job.machine import Places
from selfdebug.sandbox.job.steps import Pass, TestProcess
from selfdebug.sandbox.stage import BASE, CACHE, SCRATCH, Layout, Stage

if TYPE_CHECKING:
    from selfdebug.sandbox.services import ServiceGroup


@dataclass(kw_only=True)
class JobEnvironment:
    stage: Stage
    source: Source
    recipe: Recipe
    places: Places
    folder: Path
    """Holds what the first run kept."""
    facts: Facts
    index: Index
    """With no login."""
    work: Path
    services: "ServiceGroup | None"
    runs_once: dict[int, str] = field(default_factory=dict)
    """The steps that were found to work only in the first run, by number, and how they fail."""
    _tenant: Path | None = None

    @property
    def isolation(self) -> Isolation:
        return self.stage.launcher.isolation

    @property
    def toolchain(self) -> Toolchain:
        return Toolchain.IMAGE if self.stage.image else Toolchain.HOST

    @property
    def python_version(self) -> str:
        return self.facts.python

    @property
    def limits(self) -> Limits:
        return self.stage.options.limits

    @property
    def site_packages(self) -> tuple[Path, ...]:
        return sites_of(self.processes[:1], self.folder / "machine", self.places)

    @cached_property
    def processes(self) -> list[TestProcess]:
        return [process for seen in self.facts.steps for process in seen.processes]

    @cached_property
    def copies(self) -> dict[str, str]:
        """The repo's files that an install has copied, by the copies' paths in the machine."""
        copies = json.loads((self.folder / "machine/copies.json").read_bytes())
        return {posixpath.relpath(path, self.places.machine): name for path, name in copies.items()}

    @cached_property
    def source_files(self) -> frozenset[str]:
        return frozenset(name for name, _ in files.walk(self.source.folder))

    def is_patched_by(self, changes: Changes) -> bool:
        """False if the first run saw this very tree, as after a patch to its dependencies alone."""
        return any(
            (file.data if file else b"") != files.read_small(self.source.folder / name)
            for name, file in changes.items()
        )

    @cached_property
    def _size_mb(self) -> int:
        entries = files.walk(self.folder / "machine")
        return sum(status.st_size + 4096 for _, status in entries) // MEGABYTE + 1

    @contextmanager
    def open(self, *, online: bool = False) -> Iterator["JobSandbox"]:
        stage, places = self.stage, self.places
        store = None if stage.kit.language.virtualenv else Store(stage.kit, self.folder)
        with ExitStack() as held:
            own = held.enter_context(files.temporary_folder(self.work))
            access = Access(self.index.without_proxies())
            if online:
                access = held.enter_context(open_access(self.index, stage))
            services = self.services and held.enter_context(self.services.start(stage, self.work))
            layout = Layout(stage)
            layout.put(self.folder / "downloads", places.downloads)
            programs = machine.put_programs(stage, layout, self.work)
            env = machine.variables(stage, places, programs, self.source.cache_scope)
            # The files that these name are in the machine already.
            env |= access.index.variables(files.make_folder(own / "home"), places.home, layout.show)
            forced = machine.online(access) if online else machine.offline(places, env)
            if store:
                env |= store.for_tests(layout, CACHE if stage.is_isolated else str(own / "cache"))
            if online:
                env = {k: v for k, v in env.items() if k not in stage.kit.language.offline}
            paths = SandboxPaths(
                root=places.machine,
                home=f"{SCRATCH}/home" if stage.is_isolated else str(own / "unused"),
                exchange=places.exchange,
                tools=layout.tools,
                directory="/",
                base=layout.put(self.folder / "machine", BASE),
                scratch=(SCRATCH, "/tmp", "/dev/shm") if stage.is_isolated else (),
                keeps_times=True,
            )
            spec = sandbox_spec(stage, layout, own, self._size_mb, store, services or None)
            spec = replace(spec, argv=access.supervisor(stage, layout.tools))
            session = Session(
                stage.launcher, spec, paths, {}, stage.options.cancelled, access.channel
            )
            take_turn = partial(self._take_turn, held, own.name)
            take_turn()
            held.enter_context(running(session))
            inner: Sandbox = session
            if services or store:
                built_from = self.folder / "machine" if store else None
                inner = StatefulSandbox(session, services or None, built_from)
            sandbox = JobSandbox(self, inner, env, forced, take_turn)
            if store:
                store.seed(sandbox, isolated=stage.is_isolated)
            yield sandbox

    def _take_turn(self, held: ExitStack, name: str) -> None:
        """With no isolation, each sandbox's copy is moved to the one path that installs know."""
        place = Path(self.places.machine)
        mine = place.with_name(name)
        if self.stage.is_isolated or self._tenant == mine:
            return
        if self._tenant and place.exists():
            place.rename(self._tenant)
        if mine.exists():
            mine.rename(place)
        else:
            held.callback(files.remove_tree, mine)
        self._tenant = mine


class JobSandbox:
    """A copy of the machine. Its own commands run where the job's tests did."""

    def __init__(
        self,
        job: JobEnvironment,
        inner: Sandbox,
        variables: Mapping[str, str],
        forced: Mapping[str, str],
        take_turn: Callable[[], None],
    ) -> None:
        self.job, self.root, self.tools = job, job.places.root, inner.tools
        self._inner, self._take_turn = inner, take_turn
        self._variables, self._forced = variables, forced
        whole = self.new_pass()
        for step, seen in zip(job.recipe.steps, job.facts.steps, strict=True):
            whole.note(step, seen.told, seen.processes)
        self._place = whole.at_end()
        self._host = inner.resident_host if job.stage.is_isolated else None
        self.base = f"{BASE}/repo"
        self.resident_owner: object = None

    def new_pass(self) -> Pass:
        return Pass(self._inner, self.job.places, self.job.recipe, self._variables, self._forced)

    @property
    def resident_host(self) -> "JobSandbox | None":
        return self if self._host else None

    @property
    def has_resident(self) -> bool:
        return bool(self._host and self._host.has_resident)

    def reset(self, changes: Changes) -> None:
        self._take_turn()
        self._inner.reset(self._in_machine(changes))

    def cancel(self) -> None:
        self._inner.cancel()

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        request: bytes = b"",
        seconds: float | None = None,
    ) -> Completed:
        self._take_turn()
        return self._place.run(argv, env=env, request=request, seconds=seconds)

    def keep(
        self, argv: Sequence[str], env: Mapping[str, str], request: bytes, seconds: float
    ) -> None:
        assert self._host
        place = replace(self._place, directory=self.job.processes[0].directory)
        self._host.keep(place.entering(argv), merge_env(place.env, env), request, seconds)

    def ask(
        self, changes: Changes, message: Mapping[str, object], seconds: float, *, importing: bool
    ) -> tuple[Mapping[str, Any] | None, Completed]:
        assert self._host
        return self._host.ask(self._in_machine(changes), message, seconds, importing=importing)

    def _in_machine(self, changes: Changes) -> Changes:
        """An installed copy of a file changes with it, whether or not a step installs again."""
        copied = {copy: changes[name] for copy, name in self.job.copies.items() if name in changes}
        return {**{f"repo/{name}": file for name, file in changes.items()}, **copied}
