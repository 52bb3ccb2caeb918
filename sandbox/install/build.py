"""Runs a recipe's setup in a sandbox that reaches the install proxy, and keeps what it built."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from selfdebug.sandbox import files
from selfdebug.sandbox.contract import (
    Completed,
    Limits,
    Recipe,
    SandboxError,
    SetupStepError,
    Source,
)
from selfdebug.sandbox.install import store
from selfdebug.sandbox.install.access import Access
from selfdebug.sandbox.install.cache import READY
from selfdebug.sandbox.install.store import backdate
from selfdebug.sandbox.isolation.launch import LaunchSpec
from selfdebug.sandbox.isolation.session import SandboxPaths, Session, merge_env, running
from selfdebug.sandbox.stage import EXCHANGE, HOME, ROOT, VENV, Layout, Stage

INSTALL_MEMORY_MB = 8192
INSTALL_PROCESSES = 1024
OUTPUT_KEPT = 8000
_SETUP_ADVICE = "give commands that work as `setup` in .github/selfdebug.yml"
STAGING = re.compile(r"(^|/)build/(lib|bdist|temp)[^/]*$")

# The same seeds as `python -m venv` gives, from the interpreter's own wheels where it has them.
# Where our uv cannot run (another system's image, say), the slow way gets one that can.
MAKE_VENV = """
if uv --version; then
    uv venv --no-config --no-project --allow-existing --python "$1" $2 "$VIRTUAL_ENV" || exit
    seed() { [ -f "$1" ] && uv pip install --no-config --no-index "$@"; }
    seed "$3"/ensurepip/_bundled/*.whl || seed /usr/share/python-wheels/pip-*.whl ||
        uv pip install pip
else
    "$1" -m venv $2 "$VIRTUAL_ENV" && { pip install uv || true; }
fi
"""
PIN_UV = 'uv pip install --no-config --python python --target "$HOME/.local/uv" "uv$1"'


@dataclass(frozen=True)
class CachedInstall:
    """A finished install, in its folder of the cache."""

    folder: Path

    @property
    def venv(self) -> Path:
        return self.folder / "venv"

    @property
    def products(self) -> dict[str, Path]:
        folder = self.folder / "products"
        return {name: folder / name for name, _ in files.walk(folder)}

    @property
    def root(self) -> str:
        return str(json.loads((self.folder / READY).read_bytes())["root"])

    @property
    def setup(self) -> tuple[str, ...]:
        return tuple(json.loads((self.folder / READY).read_bytes())["setup"])


@dataclass(frozen=True, kw_only=True)
class Builder:
    stage: Stage
    source: Source
    recipe: Recipe
    access: Access
    work: Path

    def build(self, setups: Sequence[tuple[str, ...]], target: Path) -> bytes:
        """Install by the first setup that works. If none does, the first one's error counts."""
        errors = []
        for setup in setups:
            try:
                return self._attempt(setup, target)
            except SandboxError as error:
                errors.append(error)
                for folder in list(target.iterdir()):
                    files.remove_tree(folder)
        raise errors[0]

    def _attempt(self, setup: tuple[str, ...], target: Path) -> bytes:
        with files.temporary_folder(self.work) as folder:
            files.copy_tree(self.source.folder, folder / "repo")
            self.access.localise_tree(folder / "repo")
            self.stage.put_git(folder / "repo")
            with self._installer(folder, target) as session:
                if self.stage.image_setup:
                    session.run(["/bin/sh", "-c", self.stage.image_setup])
                if pin := self.recipe.toolchains.get("uv"):
                    self._check(session.run(["/bin/sh", "-c", PIN_UV, "sh", pin]), "Installing uv")
                if any("--group" in command for command in setup):
                    # Dependency groups are newer than the pip that most interpreters bring.
                    session.run(["uv", "pip", "install", "--no-config", "pip>=25.1"])
                for command in setup:
                    self.stage.options.say(f"Installing: {self._shown(command)}")
                    self.access.begin_step()
                    done = session.run(["/bin/sh", "-ec", self.access.localise(command)])
                    self._check(done, f"The setup step `{self._shown(command)}`", command)
                store.warm_up(session, self.stage.kit, self.stage.options.say)
            for built in target.iterdir():
                files.reclaim_tree(built)
            if not self.stage.kit.language.virtualenv:
                backdate(target / "cache")
            files.reclaim_tree(folder / "repo")
            self._keep_products(folder / "repo", files.make_folder(target / "products"))
            return json.dumps({"root": session.root, "setup": setup}).encode()

    @contextmanager
    def _installer(self, folder: Path, target: Path) -> Iterator[Session]:
        stage, interpreter = self.stage, self.stage.interpreter
        spec, paths, env = self._plan(folder, target)
        shares_sites = "--system-site-packages" if stage.image else ""
        library = f"{interpreter.prefix}/lib/{interpreter.site_name}"
        make_venv = ["sh", "-c", MAKE_VENV, "sh", interpreter.executable, shares_sites, library]
        session = Session(
            stage.launcher, spec, paths, env, stage.options.cancelled, self.access.channel
        )
        with running(session):
            # Compiling all of pip takes seconds, and most of it is never imported.
            made = session.run(make_venv, env={"UV_COMPILE_BYTECODE": "0"})
            if stage.kit.language.virtualenv:
                self._check(made, "Making the virtual environment")
            yield session

    def _plan(self, folder: Path, target: Path) -> tuple[LaunchSpec, SandboxPaths, dict[str, str]]:
        stage, limits = self.stage, self.stage.options.limits
        layout, user = Layout(stage), stage.launcher.user(installing=True)
        layout.put_identity(folder / "etc", user)
        writable = {ROOT: folder / "repo", VENV: files.make_folder(target / "venv")}
        for inside in (HOME, "/tmp", EXCHANGE):
            writable[inside] = files.make_folder(folder / PurePosixPath(inside).name)
        at = {inside: layout.put(path, inside, writable=True) for inside, path in writable.items()}
        (files.make_folder(folder / "bin") / "uv").symlink_to(put_uv(stage, layout, folder))
        uv_path = f"{at[HOME]}/.local/uv/bin:{layout.put(folder / 'bin', '/opt/sandbox/bin')}"
        env = stage.variables(venv=at[VENV], home=at[HOME], temp=at["/tmp"], extra_path=uv_path)
        env |= self.access.index.variables(writable[HOME], at[HOME], layout.show)
        env |= {"UV_LINK_MODE": "copy", "UV_COMPILE_BYTECODE": "1", "UV_NO_PROGRESS": "1"}
        env |= {"PIP_NO_INPUT": "1", "PIP_NO_CACHE_DIR": "1", "POETRY_VIRTUALENVS_CREATE": "false"}
        if not stage.kit.language.virtualenv:
            env |= store.for_install(stage.kit, layout, target, user)
            env |= store.authorities(stage.kit, writable[HOME], at[HOME], env)
        for path in writable.values():
            files.chown_tree(path, *user)
        spec = LaunchSpec(
            argv=self.access.supervisor(stage, layout.tools),
            user=user,
            limits=install_limits(limits),
            mounts=layout.mounts,
            scratch_mb={"/dev/shm": 64},
            image=stage.image,
        )
        paths = SandboxPaths(
            root=at[ROOT],
            home=at[HOME],
            exchange=at[EXCHANGE],
            tools=layout.tools,
            directory=str(PurePosixPath(at[ROOT], self.recipe.directory)),
        )
        own = {name: self.access.localise(value) for name, value in self.recipe.env.items()}
        return spec, paths, self.access.with_proxy(merge_env(env, own))

    def _keep_products(self, tree: Path, products: Path) -> None:
        def skip(name: str) -> bool:
            return files.is_ignored(name) or bool(STAGING.search(name))

        for name, _ in files.walk(tree, skip):
            if not os.path.lexists(self.source.folder / name):
                files.add_file(tree / name, products, name)

    def _check(self, done: Completed, step: str, command: str = "") -> None:
        if done.exit_code == 0 and not done.stopped:
            return
        how = f"hit the {done.stopped} limit" if done.stopped else f"exited {done.exit_code}"
        output = self.access.readable(done.output)[-OUTPUT_KEPT:]
        cause, advice = f"{step} {how}", f"; {_SETUP_ADVICE}"
        if problem := self.access.network_problem(done.output):
            cause, advice = f"{cause}: {problem}", ""
        if command:
            raise SetupStepError(f"{cause}{advice}.", output, command, cause)
        raise SandboxError(f"{cause}{advice}.", output)

    def _shown(self, command: str) -> str:
        return " ".join(self.access.readable(command).split())[:200]


def install_limits(limits: Limits) -> Limits:
    return replace(
        limits,
        memory_mb=max(limits.memory_mb, INSTALL_MEMORY_MB),
        processes=max(limits.processes, INSTALL_PROCESSES),
    )


def put_uv(stage: Stage, layout: Layout, folder: Path) -> str:
    """Where commands find the uv that we depend on."""
    from uv import find_uv_bin

    program = Path(find_uv_bin()).resolve()
    if stage.image:
        # If we run in a container ourselves, the engine sees none of our files but the cache.
        program, original = folder / "uv", program
        if not program.exists():
            shutil.copy(original, program)
    return layout.put(program, "/opt/sandbox/uv")
