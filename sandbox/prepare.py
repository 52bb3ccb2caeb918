"""From a source tree and a recipe to an environment in which sandboxes can be opened."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from selfdebug.sandbox import files
from selfdebug.sandbox.checks import with_checks
from selfdebug.sandbox.contract import (
    Environment,
    Isolation,
    Limits,
    Recipe,
    SandboxError,
    SandboxOptions,
    Source,
    Toolchain,
)
from selfdebug.sandbox.environment import Installed
from selfdebug.sandbox.folder import Folder, table
from selfdebug.sandbox.install.access import open_access
from selfdebug.sandbox.install.build import Builder, CachedInstall
from selfdebug.sandbox.install.cache import READY, Cache, install_key
from selfdebug.sandbox.install.index import Index, read_index
from selfdebug.sandbox.install.store import Store
from selfdebug.sandbox.isolation.choice import open_launcher
from selfdebug.sandbox.isolation.launch import MEGABYTE, Launcher
from selfdebug.sandbox.isolation.mounts import Masks, host_mounts, masked_mounts
from selfdebug.sandbox.job.environment import JobEnvironment
from selfdebug.sandbox.job.first_run import Facts, FirstRun
from selfdebug.sandbox.job.machine import Places
from selfdebug.sandbox.job.recipe import (
    as_observed,
    needs_root,
    pythons_named,
    with_other_tools,
    with_own_steps,
)
from selfdebug.sandbox.job.system_packages import with_packages
from selfdebug.sandbox.languages.contract import Guess, Kit
from selfdebug.sandbox.languages.host import Host
from selfdebug.sandbox.languages.python.editable import ignored_products, locate_project
from selfdebug.sandbox.languages.python.interpreters import (
    HostPythons,
    Interpreter,
    pinned_version,
    satisfies,
    version_numbers,
)
from selfdebug.sandbox.languages.python.site_packages import (
    Packages,
    existing_environment,
    venv_sites,
)
from selfdebug.sandbox.languages.registry import guess_for_job, guess_recipe, language_of
from selfdebug.sandbox.stage import Stage, compile_tools, copy_tools

if TYPE_CHECKING:
    from selfdebug.sandbox.isolation.image import Image
    from selfdebug.sandbox.services import ServiceGroup

COMPILER_MEMORY_MB = 4096
COMPILER_PROCESSES = 2048


def available_isolation(host_env: Mapping[str, str]) -> Isolation | None:
    """What `auto` would use here: docker, else bubblewrap, else nothing."""
    try:
        with open_launcher(Isolation.AUTO, host_env) as launcher:
            return launcher.isolation
    except SandboxError:
        return None


@contextmanager
def prepare(source: Source, recipe: Recipe, options: SandboxOptions) -> Iterator[Environment]:
    _check_directory(source.folder, recipe.directory)
    recipe = _with_uv_pin(source.folder, recipe)
    if recipe.steps:
        recipe = with_own_steps(recipe)
        guess = guess_for_job(source.folder, recipe)
    else:
        recipe = with_checks(source.folder, recipe)
        guess = guess_recipe(source.folder, recipe)
    language = language_of(guess.recipe)
    if recipe.steps or not language.virtualenv:
        options = replace(options, limits=_for_compilers(options.limits))
    with ExitStack() as held:
        launcher = held.enter_context(
            open_launcher(options.isolation, options.host_env, options.cache, options.warn)
        )
        if launcher.isolation == Isolation.NONE:
            options.warn(
                "Warning: no sandbox. The repo's code runs as you, with your files in reach"
            )
        # Before the install, which takes long and would be of no use without them.
        services = _plan_services(recipe, launcher, options)
        try:
            cache = Cache(options.cache, options.cancelled)
            cache.prune()
            work = held.enter_context(cache.work_folder())
            repo_folders = (source.folder, *filter(None, [source.origin]))
            pythons = HostPythons(options.host_env, repo_folders)
            host = Host(options.host_env, pythons.home, pythons.in_repo, options.say)
            tools = None if recipe.image else language.find_tools(host, source.folder, guess.recipe)
            if recipe.steps and tools:
                tools = with_other_tools(tools, host, source.folder, guess.recipe)
            kit = Kit(language=language, mirrors=language.mirrors(host), tools=tools)
            job = Preparation(
                source, recipe, guess, options, launcher, pythons, cache, work, held, kit
            )
            environment: Environment = (
                job.replayed(services)
                if recipe.steps
                else replace(job.environment(), services=services)
            )
        except OSError as error:
            raise SandboxError(
                f"Cannot set up the sandbox ({error}); check permissions and free space there."
            ) from error
        yield environment


@dataclass(frozen=True)
class Preparation:
    source: Source
    given: Recipe
    guess: Guess
    options: SandboxOptions
    launcher: Launcher
    pythons: HostPythons
    cache: Cache
    work: Path
    held: ExitStack
    kit: Kit

    def environment(self) -> Installed:
        language, given = self.kit.language, self.given
        if image := self._image():
            stage = self._image_stage(image)
        elif language.virtualenv:
            env = self.options.host_env
            if packages := existing_environment(self.source, given, self.guess, self.pythons, env):
                return self._borrowed(packages)
            wishes = given.python, self.guess.requires_python, self._pinned_version()
            stage = self._host_stage(self.pythons.choose(*wishes))
        else:
            stage = self._host_stage(self.pythons.choose(""))  # Only the supervisor needs it.
        own = {} if image or given.setup else _checkout_dependencies(self.kit, self.source)
        if own:
            self.options.say(f"Using the checkout's {language.installed_in}")
        elif self.guess.recipe.setup or language.warm_up:
            return self._built(stage)
        store = self._store(files.make_folder(self.work / "store"))
        return replace(self._bare(stage, own), store=store)

    def replayed(self, services: "ServiceGroup | None") -> JobEnvironment:
        recipe = replace(self.given, language=self.kit.language.name)
        stage = self._job_stage()
        if stage.is_isolated:
            places = Places()
            folder, facts = self._cached_first_run(stage, recipe, services)
            if stage.image and facts.system_packages:
                with open_access(self._index(), stage) as access:
                    image = with_packages(stage, facts.system_packages, access, self.work)
                if image != stage.image:
                    stage = replace(stage, image=image)
                    folder, facts = self._cached_first_run(stage, recipe, services)
        else:
            # Clear of the cache, whose parents may hold pytest config.
            outside = self.held.enter_context(files.temporary_folder())
            folder = files.make_folder(self.work / "job")
            places = Places(
                machine=f"{outside}/job",
                exchange=str(files.make_folder(outside / "exchange")),
                downloads=f"{folder}/downloads",
                tmp=f"{outside}/job/tmp",
            )
            facts = Facts.parse(self._first_run(stage, recipe, places, services, folder))
        return JobEnvironment(
            stage=stage,
            source=self.source,
            recipe=as_observed(self.source.folder, recipe, facts),
            places=places,
            folder=folder,
            facts=facts,
            index=self._index().anonymous(),
            work=self.work,
            services=services,
        )

    def _cached_first_run(
        self, stage: Stage, recipe: Recipe, services: "ServiceGroup | None"
    ) -> tuple[Path, Facts]:
        key = install_key(stage, self.source, recipe, ())
        build = partial(self._first_run, stage, recipe, Places(), services)
        folder = self.held.enter_context(self.cache.environment(key, build))
        facts = Facts.parse((folder / READY).read_bytes())
        if facts.had_outage:
            os.utime(folder / READY, (0, 0))  # The next run tries again.
        return folder, facts

    def _job_stage(self) -> Stage:
        wanted = self.given.python
        named = sorted({*pythons_named(self.given), self._pinned_version()} - {""})
        found: dict[str, Interpreter | None] = {}
        if image := self._image():
            stage = self._image_stage(image)
        else:
            found = {each: next(self.pythons.matching(each), None) for each in (wanted, *named)}
            own = (wanted and found[wanted]) or self._any_python()
            stage = self._host_stage(own, filter(None, map(found.get, named)))
        is_wanted = self.given.image or satisfies(stage.interpreter.version, wanted)
        pythons = {"default": stage.interpreter.executable if is_wanted else ""}
        for minor in named:
            if not satisfies(f"{minor}.0", wanted or stage.interpreter.minor):
                pythons[minor] = other.executable if (other := found.get(minor)) else ""
        return replace(stage, pythons=pythons)

    def _any_python(self) -> Interpreter:
        with suppress(SandboxError):
            return self.pythons.choose("", self.guess.requires_python, self._pinned_version())
        return self.pythons.choose("")

    def _first_run(
        self,
        stage: Stage,
        recipe: Recipe,
        places: Places,
        services: "ServiceGroup | None",
        target: Path,
    ) -> bytes:
        with open_access(self._index(), stage) as access:
            return FirstRun(
                stage=stage,
                source=self.source,
                recipe=recipe,
                places=places,
                access=access,
                work=self.work,
                services=services,
                fetch=self.guess.recipe.setup or () if self.kit.language.warm_up else (),
            ).build(target)

    def _index(self) -> Index:
        index = read_index({**self.options.host_env, **self.kit.mirrors.proxies}, self.pythons.home)
        return index if self.options.index_credentials else index.anonymous()

    def _store(self, folder: Path) -> Store | None:
        return None if self.kit.language.virtualenv else Store(self.kit, folder)

    def _borrowed(self, packages: Packages) -> Installed:
        self.options.say(f"Using the Python environment in {packages.prefix}")
        origin = self.source.origin
        return self._assemble(
            self._host_stage(packages.interpreter),
            packages,
            setup=(),
            roots=[str(origin.absolute()), str(origin.resolve())] if origin else [],
            products=ignored_products(origin, self.source.folder) if origin else {},
        )

    def _bare(self, stage: Stage, products: Mapping[str, Path]) -> Installed:
        packages = Packages(interpreter=stage.interpreter, sites=())
        return self._assemble(stage, packages, setup=(), roots=[], products=products)

    def _built(self, stage: Stage) -> Installed:
        recipe = self.guess.recipe
        key = install_key(stage, self.source, recipe, self.guess.dependency_files)
        build = partial(self._build, stage)
        built = CachedInstall(self.held.enter_context(self.cache.environment(key, build)))
        sites = venv_sites(built.venv, stage.interpreter)
        packages = Packages(interpreter=stage.interpreter, sites=sites, prefix=built.venv)
        installed = self._assemble(
            stage, packages, setup=built.setup, roots=[built.root], products=built.products
        )
        return replace(installed, store=self._store(built.folder))

    def _build(self, stage: Stage, target: Path) -> bytes:
        recipe = self.guess.recipe
        with open_access(self._index(), stage) as access:
            builder = Builder(
                stage=stage, source=self.source, recipe=recipe, access=access, work=self.work
            )
            return builder.build([recipe.setup or (), *self.guess.fallback_setups], target)

    def _assemble(
        self,
        stage: Stage,
        packages: Packages,
        *,
        setup: tuple[str, ...],
        roots: list[str],
        products: Mapping[str, Path],
    ) -> Installed:
        recipe, base = replace(self.guess.recipe, setup=setup), self.work / "base"
        size = files.copy_tree(self.source.folder, base)
        project = locate_project(packages, base, roots, self.guess.project_name, recipe.directory)
        for name, path in [*products.items(), *project.products.items()]:
            files.add_file(path, base, name)
            size += path.lstat().st_size + 4096
        stage.put_git(base)
        return Installed(
            stage=stage,
            recipe=recipe,
            packages=packages,
            project=project,
            base=base,
            base_mb=size // MEGABYTE + 1,
            work=self.work,
        )

    def _host_stage(self, interpreter: Interpreter, more: Iterable[Interpreter] = ()) -> Stage:
        kit = self.kit
        if not kit.tools:
            raise SandboxError(
                f"The {kit.language.name} project needs `{kit.language.program}`, which is not on "
                "PATH; install it, or set `image` in the config."
            )
        if self.given.steps and (wanted := self._other_version()):
            own = ".".join(map(str, version_numbers(kit.tools.version)))
            self.options.say(f"Unlike CI: {kit.language.name} {own} is used, and not {wanted}")
        others = (*kit.tools.parts, *kit.mirrors.folders)
        tools = copy_tools(self.work / "tools")
        # No sandbox has to wait for this: until it is done, they compile for themselves.
        compiler = self.held.enter_context(ThreadPoolExecutor(1, "compile tools"))
        compiler.submit(compile_tools, tools, interpreter.executable)
        masks, is_isolated = self._masks(), self.launcher.isolation != Isolation.NONE
        return Stage(
            launcher=self.launcher,
            options=self.options,
            interpreter=interpreter,
            masks=masks,
            tools=tools,
            system=host_mounts((interpreter, *more), masks, others) if is_isolated else (),
            kit=kit,
            history=self._history(),
        )

    def _image_stage(self, image: "Image") -> Stage:
        from selfdebug.sandbox.install.stdlib import bytecode_mounts

        masks = self._masks()
        bytecode = bytecode_mounts(image, self.cache, self.held, self.options)
        return Stage(
            launcher=self.launcher,
            options=self.options,
            interpreter=image.interpreter,
            tools=copy_tools(self.work / "tools"),
            image=image.id,
            image_env=image.env,
            image_setup=self.kit.language.image_setup(self.source.folder, self.given, image.env),
            masks=masks,
            system=(*bytecode, *masked_mounts(self.kit.mirrors.folders, masks)),
            kit=replace(self.kit, tools=None),
            history=self._history(),
        )

    def _history(self) -> Path | None:
        if not self.source.history:
            return None
        files.copy_tree(self.source.history, self.work / "history")
        return self.work / "history"

    def _masks(self) -> Masks:
        home, cache = self.pythons.home, self.options.cache
        private = [self.source.origin, self.source.folder, home, cache, cache.parent]
        return Masks(filter(None, private), self.work / "masks")

    def _image(self) -> "Image | None":
        named, engine = self.given.image, self.launcher.engine
        if not engine:
            if named:
                raise SandboxError(
                    f"The image {named} needs Docker, not {self.launcher.isolation}; "
                    "start an engine and pass `--sandbox docker`, or drop `image` from the config."
                )
            return None
        from selfdebug.sandbox.isolation.image import default_image, load_image, require_allowed

        if named:
            require_allowed(engine, named, self.options)
        language = self.kit.language
        host_can_serve = engine.runs_host_programs and self.kit.tools is not None
        wanted = language.version_for(self.source.folder, self.given)
        # In a repo with no job, a version in its files is no reason to leave the user's own.
        prefers_image = self.given.steps and (needs_root(self.given) or self._other_version())
        if (
            not (named or prefers_image)
            and host_can_serve
            and self.options.toolchain == Toolchain.HOST
        ):
            return None
        default = language.image or default_image(
            self.given.python, self.guess.requires_python, self._pinned_version()
        )
        if wanted and language.image:
            default = f"{default.partition(':')[0]}:{wanted}"
        try:
            return load_image(engine, named or default, self.options)
        except SandboxError:
            if named or not host_can_serve:
                raise
            self.options.say(f"Cannot get {default}; using this machine's {language.name} instead")
            return None

    def _other_version(self) -> str:
        """The version of the toolchain that is wanted, if this machine has another."""
        wanted = self.kit.language.version_for(self.source.folder, self.given)
        own = self.kit.tools.version if self.kit.tools else ""
        return wanted if own and not satisfies(own, wanted) else ""

    def _pinned_version(self) -> str:
        return pinned_version(self.source.folder / self.guess.recipe.directory, self.source.folder)


def _with_uv_pin(folder: Path, recipe: Recipe) -> Recipe:
    """uv refuses to work in a repo that requires another version of it."""
    pin = recipe.toolchains.get("uv", "")
    with suppress(SandboxError):
        for place in (Folder(folder, recipe.directory), Folder(folder, "")):
            for settings in (
                place.toml("uv.toml"),
                table(place.toml("pyproject.toml"), "tool", "uv"),
            ):
                pin = pin or str(settings.get("required-version", ""))
    pin = f"=={pin}" if pin[:1].isdigit() else pin
    others = {name: wanted for name, wanted in recipe.toolchains.items() if name != "uv"}
    is_met = not pin.startswith(tuple("<>=!~")) or satisfies(version("uv"), pin)
    return replace(recipe, toolchains=others if is_met else others | {"uv": pin})


def _plan_services(
    recipe: Recipe, launcher: Launcher, options: SandboxOptions
) -> "ServiceGroup | None":
    if not recipe.services:
        return None
    from selfdebug.sandbox.services import plan_services

    return plan_services(recipe.services, launcher, options)


def _check_directory(folder: Path, directory: str) -> None:
    path = PurePosixPath(directory)
    is_plain = not path.is_absolute() and ".." not in path.parts and "\0" not in directory
    if not is_plain or not files.is_below(folder / path, folder) or not (folder / path).is_dir():
        raise SandboxError(
            f"{directory!r} is not a folder of the repo; correct `directory` in the config."
        )


def _for_compilers(limits: Limits) -> Limits:
    """Raises the caps that the config leaves alone: a build starts many threads on every core."""
    if limits.memory_mb == Limits.memory_mb:
        limits = replace(limits, memory_mb=COMPILER_MEMORY_MB)
    if limits.processes == Limits.processes:
        limits = replace(limits, processes=COMPILER_PROCESSES)
    return limits


def _checkout_dependencies(kit: Kit, source: Source) -> dict[str, Path]:
    """The dependencies installed in the user's checkout, by their place in the tree."""
    name, origin = kit.language.installed_in, source.origin
    if not name or not origin:
        return {}
    listing = files.walk(source.folder, lambda path: path.endswith(name))
    manifests = (Path(path) for path, _ in listing if path.endswith(kit.language.project_files))
    folders = [manifest.with_name(name) for manifest in manifests]
    return {
        f"{folder}/{path}": origin / folder / path
        for folder in folders
        if files.is_folder(origin / folder)
        for path, _ in files.walk(origin / folder, lambda path: path.endswith((".npmrc", ".cache")))
    }
