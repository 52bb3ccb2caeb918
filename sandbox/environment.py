"""A repo's tree and installed packages, and the sandboxes that are opened on them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from selfdebug.sandbox.contract import (
    Changes,
    Completed,
    File,
    Isolation,
    Limits,
    Recipe,
    Sandbox,
    Toolchain,
)
from selfdebug.sandbox.files import is_below, temporary_folder
from selfdebug.sandbox.install.store import Store
from selfdebug.sandbox.isolation.launch import LaunchSpec
from selfdebug.sandbox.isolation.session import SandboxPaths, Session, merge_env, running
from selfdebug.sandbox.languages.python.editable import LinkedVenv, ProjectInstall
from selfdebug.sandbox.languages.python.site_packages import Packages
from selfdebug.sandbox.stage import BASE, CACHE, EXCHANGE, HOME, ROOT, SCRATCH, VENV, Layout, Stage

if TYPE_CHECKING:
    from selfdebug.sandbox.services import RunningServices, ServiceGroup

SHARED_MEMORY_MB = 256
REQUEST_MB = 64


@dataclass(frozen=True, kw_only=True)
class Installed:
    stage: Stage
    recipe: Recipe
    packages: Packages
    project: ProjectInstall
    base: Path
    """The source, plus the files that a build adds to it."""
    base_mb: int
    work: Path
    services: "ServiceGroup | None" = None
    store: Store | None = None

    @property
    def isolation(self) -> Isolation:
        return self.stage.launcher.isolation

    @property
    def toolchain(self) -> Toolchain:
        return Toolchain.IMAGE if self.stage.image else Toolchain.HOST

    @property
    def python_version(self) -> str:
        return self.stage.interpreter.version

    @property
    def limits(self) -> Limits:
        return self.stage.options.limits

    @property
    def site_packages(self) -> tuple[Path, ...]:
        return self.packages.sites

    @contextmanager
    def open(self) -> Iterator[Sandbox]:
        with ExitStack() as held:
            folder = held.enter_context(temporary_folder(self.work))
            # An unconfined tree stays clear of the cache, whose parents may hold pytest config.
            outside = None
            if not self.stage.is_isolated:
                # Not the locked folder itself, as each supervisor removes and remakes this one.
                outside = held.enter_context(temporary_folder()) / "run"
            services = None
            if self.services:
                services = held.enter_context(self.services.start(self.stage, self.work))
            session = held.enter_context(running(self._session(folder, outside, services)))
            if self.store:
                self.store.seed(session, isolated=self.stage.is_isolated)
            if services or self.store:
                yield StatefulSandbox(session, services, self.base if self.store else None)
            else:
                yield session

    def _session(
        self, folder: Path, outside: Path | None, services: "RunningServices | None"
    ) -> Session:
        stage = self.stage
        layout = Layout(stage)
        if outside is None:
            root, home, temp, exchange = ROOT, HOME, "/tmp", EXCHANGE
            scratch: tuple[str, ...] = (SCRATCH, temp, "/dev/shm")
        else:
            own, temp, exchange = (str(outside / name) for name in ("own", "tmp", "exchange"))
            root, home, scratch = f"{own}/repo", f"{own}/home", (own, temp)
        paths = SandboxPaths(
            root=root,
            home=home,
            exchange=exchange,
            tools=layout.tools,
            directory=str(PurePosixPath(root, self.recipe.directory)),
            base=layout.put(self.base, BASE),
            scratch=scratch,
            temporary=str(outside or ""),
        )
        venv = layout.put(folder / "venv", VENV)
        LinkedVenv(
            packages=self.packages,
            project=self.project,
            root=root,
            location=venv,
            show=layout.show,
            image_sites=stage.interpreter.sites if stage.image else (),
        ).write(folder / "venv")
        cache = CACHE if outside is None else str(outside / "cache")
        own_env = self.store.for_tests(layout, cache) if self.store else {}
        spec = sandbox_spec(stage, layout, folder, self.base_mb, self.store, services)
        env = stage.variables(venv=venv, home=home, temp=temp)
        env |= {"UV_NO_SYNC": "1", "UV_OFFLINE": "1", **own_env}
        if stage.image:
            # The image's own scripts run outside our view, where a stale copy may be installed.
            folders = [str(PurePosixPath(root, name)) for name in self.project.import_folders]
            if folders and self.recipe.setup == ():
                env = merge_env(env, {"PYTHONPATH": ":".join(dict.fromkeys(folders))})
        env = merge_env(env, self.recipe.env)
        return Session(stage.launcher, spec, paths, env, stage.options.cancelled)


def sandbox_spec(
    stage: Stage,
    layout: Layout,
    folder: Path,
    base_mb: int,
    store: Store | None,
    services: "RunningServices | None",
) -> LaunchSpec:
    limits, user = stage.options.limits, stage.launcher.user(installing=False)
    layout.put_identity(folder / "etc", user)
    cache_mb = store.cache_mb if store else 0
    return LaunchSpec(
        argv=stage.supervisor(layout.tools),
        user=user,
        limits=limits,
        mounts=layout.mounts,
        scratch_mb={
            SCRATCH: base_mb + limits.memory_mb // 2,
            "/tmp": limits.memory_mb // 2,
            "/dev/shm": SHARED_MEMORY_MB,
            EXCHANGE: REQUEST_MB + 2 * limits.output_mb,
            **({CACHE: cache_mb + limits.memory_mb} if store else {}),
        },
        tree_mb=base_mb + cache_mb,
        behind_gateway=services.network if services else "",
        image=stage.image,
    )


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
                if is_below(path, base) and path.is_file():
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
