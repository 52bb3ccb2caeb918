"""The machine on which a job's steps run, and the sandboxes that are opened on copies of it."""

import json
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfdebug.sandbox import files
from selfdebug.sandbox.contract import (
    Changes,
    Completed,
    File,
    Isolation,
    Limits,
    Recipe,
    Sandbox,
    SandboxOptions,
    Source,
    Step,
    Toolchain,
)
from selfdebug.sandbox.install.access import Access, open_access
from selfdebug.sandbox.install.index import Index
from selfdebug.sandbox.install.store import Store
from selfdebug.sandbox.isolation.launch import MEGABYTE, LaunchSpec
from selfdebug.sandbox.isolation.session import SandboxPaths, Session, merge_env
from selfdebug.sandbox.job import machine
from selfdebug.sandbox.job.first_run import Facts, Seen, sites_of
from selfdebug.sandbox.job.machine import Places
from selfdebug.sandbox.job.steps import Pass, TestProcess
from selfdebug.sandbox.languages.python.editable import LinkedVenv
from selfdebug.sandbox.stage import BASE, CACHE, EXCHANGE, SCRATCH, VENV, Layout, Stage

if TYPE_CHECKING:
    from selfdebug.sandbox.services import RunningServices, ServiceGroup

SHARED_MEMORY_MB = 256
REQUEST_MB = 64


@dataclass(kw_only=True)
class Environment:
    stage: Stage
    source: Source
    recipe: Recipe
    """With its guesses filled in."""
    written: tuple[Step, ...]
    places: Places
    folder: Path
    """Holds what the first run kept."""
    machine: Path
    venv: LinkedVenv | None = None
    """Where no step installs: the packages of `setup`, or the user's own."""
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
        """The host's folders of installed Python packages, in the order of import."""
        if self.venv:
            return self.venv.packages.sites
        return sites_of(self.processes[:1], self.machine, self.places)

    @property
    def for_patches(self) -> SandboxOptions:
        """A patched tree installs only from where the unpatched one did."""
        return replace(self.stage.options, known_hosts=tuple(self.facts.hosts))

    @cached_property
    def steps(self) -> list[tuple[Step, Seen]]:
        """Each with what the first run saw of it, if it ran there."""
        return list(zip(self.written, chain(self.facts.steps, repeat(Seen())), strict=False))

    @cached_property
    def processes(self) -> list[TestProcess]:
        return [process for seen in self.facts.steps for process in seen.processes]

    @cached_property
    def copies(self) -> dict[str, str]:
        """The repo's files that an install has copied, by the copies' paths in the machine."""
        copies = {} if self.venv else json.loads((self.machine / "copies.json").read_bytes())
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

    def want_baseline(self) -> None:
        """A running sandbox takes no orders, but it sees this file appear among its tools."""
        (self.stage.tools / "wanted").touch()

    @cached_property
    def _size_mb(self) -> int:
        entries = files.walk(self.machine)
        return sum(status.st_size + 4096 for _, status in entries) // MEGABYTE + 1

    @contextmanager
    def open(self, *, online: bool = False) -> Iterator["JobSandbox"]:
        """A fresh sandbox, which shares nothing writable with any other."""
        stage, places, temporary = self.stage, self.places, ""
        store = None if stage.kit.language.virtualenv else Store(stage.kit, self.folder)
        with ExitStack() as held:
            own = held.enter_context(files.temporary_folder(self.work))
            scratch: tuple[str, ...] = (SCRATCH, "/tmp", "/dev/shm") if stage.is_isolated else ()
            if self.venv and not stage.is_isolated:
                # Not the locked folder itself, as each supervisor removes and remakes this one.
                temporary = f"{held.enter_context(files.temporary_folder())}/run"
                places = replace(Places.below(temporary, self.folder), tmp=f"{temporary}/tmp")
                scratch = (places.tmp,)
            access = Access(self.index.without_proxies())
            if online:
                access = held.enter_context(
                    open_access(self.index, replace(stage, options=self.for_patches))
                )
            services = self.services and held.enter_context(self.services.start(stage, self.work))
            layout = Layout(stage)
            env, forced = self._variables(layout, places, own, access)
            cache = CACHE if stage.is_isolated else str(own / "cache")
            env |= store.for_tests(layout, cache) if store else {}
            forced = machine.online(access) if online else {**forced, **stage.kit.language.offline}
            paths = SandboxPaths(
                root=places.machine,
                home=f"{SCRATCH}/home" if stage.is_isolated else str(own / "unused"),
                exchange=places.exchange,
                tools=layout.tools,
                directory="/",
                base=layout.put(self.machine, BASE),
                scratch=scratch,
                temporary=temporary,
                keeps_times=not self.venv,
            )
            spec = self._spec(layout, own, access, store, services or None)
            session = Session(
                stage.launcher, spec, paths, {}, stage.options.cancelled, access.channel
            )
            take_turn = partial(self._take_turn, held, own.name)
            take_turn()
            held.callback(session.close)
            # The first run may be all that is wanted of a job without tests.
            if self.venv or self.processes or services:
                session.start()
            inner: Sandbox = session
            if services or store:
                inner = StatefulSandbox(session, services or None, self.machine if store else None)
            sandbox = JobSandbox(self, places, inner, env, forced, take_turn)
            if store:
                store.seed(sandbox, cache, isolated=stage.is_isolated)
            yield sandbox

    def _variables(
        self, layout: Layout, places: Places, own: Path, access: Access
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The machine's, and those that keep installers offline. Mounts what they name."""
        programs = machine.put_programs(self.stage, layout, self.work)
        if self.venv:
            venv = layout.put(own / "venv", VENV)
            self.venv.write(own / "venv", places.root, venv, layout.tools, layout.show)
            env = machine.variables(self.stage, places, programs, venv)
            folders = [posixpath.join(places.root, n) for n in self.venv.project.import_folders]
            if self.stage.image and folders and not self.recipe.setup:
                # The image's own scripts run outside our view, where a stale copy may be installed.
                env = merge_env(env, {"PYTHONPATH": ":".join(map(posixpath.normpath, folders))})
            return env, {"UV_NO_SYNC": "1", "UV_OFFLINE": "1"}
        layout.put(self.folder / "downloads", places.downloads)
        env = machine.variables(self.stage, places, programs, "")
        # The files that these name are in the machine already.
        env |= access.index.variables(files.make_folder(own / "home"), places.home, layout.show)
        return env | {machine.DATE: self.facts.date}, machine.offline(places, env)

    def _spec(
        self,
        layout: Layout,
        own: Path,
        access: Access,
        store: Store | None,
        services: "RunningServices | None",
    ) -> LaunchSpec:
        stage, limits = self.stage, self.limits
        user, cache_mb = stage.launcher.user(installing=False), store.cache_mb if store else 0
        layout.put_identity(own / "etc", user)
        return LaunchSpec(
            argv=access.supervisor(stage, layout.tools),
            user=user,
            limits=limits,
            mounts=layout.mounts,
            scratch_mb={
                SCRATCH: self._size_mb + limits.memory_mb // 2,
                "/tmp": limits.memory_mb // 2,
                "/dev/shm": SHARED_MEMORY_MB,
                EXCHANGE: REQUEST_MB + 2 * limits.output_mb,
                **({CACHE: cache_mb + limits.memory_mb} if store else {}),
            },
            tree_mb=self._size_mb + cache_mb,
            behind_gateway=services.network if services else "",
            image=stage.image,
        )

    def _take_turn(self, held: ExitStack, name: str) -> None:
        """With no isolation, each sandbox's copy is moved to the one path that installs know."""
        place = Path(self.places.machine)
        mine = place.with_name(name)
        if self.stage.is_isolated or self.venv or self._tenant == mine:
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
        job: Environment,
        places: Places,
        inner: Sandbox,
        variables: Mapping[str, str],
        forced: Mapping[str, str],
        take_turn: Callable[[], None],
    ) -> None:
        self.job, self.root, self.tools = job, places.root, inner.tools
        self._places = places
        self._inner, self._take_turn = inner, take_turn
        self._variables, self._forced = variables, forced
        whole = self.new_pass()
        for step, seen in job.steps:
            whole.note(step, seen.told, seen.processes)
        self._place = whole.at_end()
        self._host = inner.resident_host if job.stage.is_isolated or job.venv else None
        self.base = f"{BASE if job.stage.is_isolated else job.machine}/repo"
        self.resident_owner: object = None

    def new_pass(self) -> Pass:
        return Pass(self._inner, self._places, self.job.recipe, self._variables, self._forced)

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
        place = self._place
        for process in self.job.processes[:1]:
            place = replace(place, directory=process.directory)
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


class StatefulSandbox:
    """A sandbox with state outside the tree: its services, or a build cache."""

    resident_host = None

    def __init__(
        self, session: Session, services: "RunningServices | None", built_from: Path | None
    ) -> None:
        self.root, self.tools = session.root, session.tools
        self._session, self._services, self._built_from = session, services, built_from
        self._originals: dict[str, File] = {}
        self._was_used = False

    def reset(self, changes: Changes) -> None:
        # Build tools go by file times, so a file that a patch once changed is written anew.
        # A plain copy would be older than the build of that patch.
        self._session.reset({**self._originals, **changes})
        if base := self._built_from:
            for name in changes.keys() - self._originals.keys():
                path = base / name
                if files.is_below(path, base) and path.is_file():
                    executable = bool(path.stat().st_mode & 0o100)
                    self._originals[name] = File(path.read_bytes(), executable)
        if self._services and self._was_used:
            self._services.start()
        self._was_used = False

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        request: bytes = b"",
        seconds: float | None = None,
    ) -> Completed:
        self._was_used = True
        done = self._session.run(argv, env=env, request=request, seconds=seconds)
        if self._services:
            self._services.check_alive()  # Failures without a service say nothing about the code.
        return done

    def cancel(self) -> None:
        self._session.cancel()
