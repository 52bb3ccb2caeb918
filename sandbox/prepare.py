"""From a source tree and a recipe to an environment in which sandboxes can be opened."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from selfdebug.sandbox import files
from selfdebug.sandbox.checks import with_checks
from selfdebug.sandbox.contract import (
    Isolation,
    Limits,
    Recipe,
    SandboxError,
    SandboxOptions,
    SetupStepError,
    Source,
    Toolchain,
)
from selfdebug.sandbox.folder import Folder, table
from selfdebug.sandbox.install.access import open_access
from selfdebug.sandbox.install.cache import READY, Cache, expire, install_key, shelf_key
from selfdebug.sandbox.install.index import Index, read_index
from selfdebug.sandbox.install.shelf import OutOfDate, Shelf
from selfdebug.sandbox.isolation.choice import open_launcher
from selfdebug.sandbox.isolation.launch import Launcher
from selfdebug.sandbox.isolation.mounts import Masks, host_mounts, masked_mounts
from selfdebug.sandbox.job.environment import Environment
from selfdebug.sandbox.job.first_run import Facts, FirstRun
from selfdebug.sandbox.job.machine import FOLDERS, Places
from selfdebug.sandbox.job.recipe import (
    all_steps,
    as_observed,
    pythons_named,
    with_other_tools,
)
from selfdebug.sandbox.job.system_packages import with_packages
from selfdebug.sandbox.languages.contract import Guess, Kit
from selfdebug.sandbox.languages.host import Host
from selfdebug.sandbox.languages.python.editable import LinkedVenv, ignored_products, locate_project
from selfdebug.sandbox.languages.python.interpreters import (
    HostPythons,
    Interpreter,
    pinned_version,
    satisfies,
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
    recipe = _with_uv_settings(source.folder, recipe)
    if recipe.steps:
        recipe = replace(with_checks(source.folder, recipe), fixers=recipe.fixers)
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
            # Removing one old environment takes seconds.
            held.enter_context(ThreadPoolExecutor(1, "prune")).submit(cache.prune)
            work = held.enter_context(cache.work_folder())
            repo_folders = (source.folder, *filter(None, [source.origin]))
            pythons = HostPythons(options.host_env, repo_folders)
            host = Host(options.host_env, pythons.home, pythons.in_repo, options.say)
            tools = None if recipe.image else language.find_tools(host, source.folder, guess.recipe)
            if recipe.steps and tools:
                tools = with_other_tools(tools, host, source.folder, guess.recipe)
            kit = Kit(language=language, mirrors=language.mirrors(host), tools=tools)
            job = Preparation(
                source, recipe, guess, options, launcher, pythons, cache, work, held, kit, services
            )
            environment = job.by_steps() if recipe.steps else job.by_setup()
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
    services: "ServiceGroup | None"

    def by_steps(self) -> Environment:
        recipe = replace(self.given, language=self.kit.language.name)
        stage, folder, facts = self._first_run(self._job_stage(), [recipe])
        for difference in facts.unlike_ci:
            self.options.say(f"Unlike CI: the job runs {difference}")
        return Environment(
            stage=stage,
            source=self.source,
            recipe=as_observed(self.source.folder, recipe, facts),
            written=all_steps(recipe),
            places=self._places(folder),
            folder=folder,
            machine=folder / "machine",
            facts=facts,
            index=self._index().anonymous(),
            work=self.work,
            services=self.services,
        )

    def by_setup(self) -> Environment:
        """With what the user has installed, if that will do; else with what `setup` installs."""
        language, given, guess = self.kit.language, self.given, self.guess
        origin, env, image = self.source.origin, self.options.host_env, self._image()
        if image:
            stage = self._image_stage(image)
        elif not language.virtualenv:
            stage = self._host_stage(self.pythons.choose(""))  # Only the supervisor needs it.
        elif packages := existing_environment(self.source, given, guess, self.pythons, env):
            self.options.say(f"Using the Python environment in {packages.prefix}")
            roots = [str(origin.absolute()), str(origin.resolve())] if origin else []
            products = ignored_products(origin, self.source.folder) if origin else {}
            return self._linked(self._host_stage(packages.interpreter), packages, products, roots)
        else:
            wishes = given.python, guess.requires_python, self._pinned_version()
            stage = self._host_stage(self.pythons.choose(*wishes))
        own = {} if image or given.setup else _checkout_dependencies(self.kit, self.source)
        if own:
            self.options.say(f"Using the checkout's {language.installed_in}")
        if own or not (guess.recipe.setup or language.warm_up):
            return self._linked(stage, Packages(interpreter=stage.interpreter, sites=()), own, [])
        leaner = (replace(guess.recipe, setup=setup) for setup in guess.fallback_setups)
        stage, folder, facts = self._first_run(stage, [guess.recipe, *leaner])
        sites = venv_sites(folder / "venv", stage.interpreter)
        packages = Packages(interpreter=stage.interpreter, sites=sites, prefix=folder / "venv")
        products = {name: folder / "products" / name for name, _ in files.walk(folder / "products")}
        linked = self._linked(stage, packages, products, [facts.root])
        recipe = replace(guess.recipe, setup=tuple(facts.setup))
        return replace(linked, folder=folder, recipe=recipe, facts=facts)

    def _linked(
        self, stage: Stage, packages: Packages, products: Mapping[str, Path], roots: list[str]
    ) -> Environment:
        """A machine for packages that were installed when the tree was at one of `roots`."""
        recipe, machine = replace(self.guess.recipe, setup=()), self.work / "machine"
        for name in FOLDERS:
            files.make_folder(machine / name)
        tree = machine / "repo"
        files.copy_tree(self.source.folder, tree)
        project = locate_project(packages, tree, roots, self.guess.project_name, recipe.directory)
        for name, path in [*products.items(), *project.products.items()]:
            files.add_file(path, tree, name)
        stage.put_git(tree)
        image_sites = stage.interpreter.sites if stage.image else ()
        return Environment(
            stage=stage,
            source=self.source,
            recipe=recipe,
            written=all_steps(recipe),
            places=Places(),
            folder=self.work,
            machine=machine,
            venv=LinkedVenv(packages=packages, project=project, image_sites=image_sites),
            facts=Facts(python=stage.interpreter.version),
            index=self._index().anonymous(),
            work=self.work,
            services=self.services,
        )

    def _first_run(
        self, stage: Stage, recipes: Sequence[Recipe], *, adds_packages: bool = True
    ) -> tuple[Stage, Path, Facts]:
        """By the first recipe that works, or from the cache."""
        if stage.is_isolated or not self.given.steps:
            key = install_key(stage, self.source, recipes[0], self.guess.dependency_files)
            build = partial(self._build, stage, recipes)
            folder = self.held.enter_context(self.cache.environment(key, build))
            facts = Facts.parse((folder / READY).read_bytes())
            if facts.had_outage:
                expire(folder)
        else:  # What its steps install names this run's folders.
            folder = files.make_folder(self.work / "job")
            facts = Facts.parse(self._build(stage, recipes, folder))
        if adds_packages and stage.image and facts.system_packages:
            with open_access(self._index(), stage) as access:
                image = with_packages(stage, facts.system_packages, access, self.work)
            if image != stage.image:
                return self._first_run(replace(stage, image=image), recipes, adds_packages=False)
        return stage, folder, facts

    def _build(self, stage: Stage, recipes: Sequence[Recipe], target: Path) -> bytes:
        errors, has_steps = [], bool(self.given.steps)
        compiles = has_steps and self.kit.language.warm_up
        with open_access(self._index(), stage) as access, self._shelf(stage) as shelf:
            for recipe in recipes:
                first_run = FirstRun(
                    stage=stage,
                    source=self.source,
                    recipe=recipe,
                    steps=all_steps(recipe) if has_steps else (),
                    places=self._places(target),
                    access=access,
                    shelf=shelf,
                    work=self.work,
                    services=self.services if has_steps else None,
                    fetch=self.guess.recipe.setup or () if compiles else (),
                )
                try:
                    return first_run.build(target)
                except (SetupStepError, OutOfDate) as error:
                    for folder in list(target.iterdir()):
                        files.remove_tree(folder)
                    if isinstance(error, OutOfDate):
                        return self._build(stage, recipes, target)
                    errors.append(error)
        raise errors[0]

    @contextmanager
    def _shelf(self, stage: Stage) -> Iterator[Shelf | None]:
        source, has_builds = self.source, self.given.steps and self.kit.language.third_party
        if not (has_builds and source.branch_scope and stage.is_isolated):
            yield None
            return
        with self.cache.environment(shelf_key(stage, source, self.given), lambda _: b"{}") as kept:
            yield Shelf(kept)

    def _places(self, kept: Path) -> Places:
        if self.launcher.isolation != Isolation.NONE:
            return Places()
        return Places.below(str(self._outside), kept)

    @cached_property
    def _outside(self) -> Path:
        return self.held.enter_context(files.temporary_folder())

    def _job_stage(self) -> Stage:
        wanted = self.given.python
        named = sorted(
            {*pythons_named(self.source.folder, self.given), self._pinned_version()} - {""}
        )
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

    def _index(self) -> Index:
        index = read_index({**self.options.host_env, **self.kit.mirrors.proxies}, self.pythons.home)
        return index if self.options.index_credentials else index.anonymous()

    def _host_stage(self, interpreter: Interpreter, more: Iterable[Interpreter] = ()) -> Stage:
        kit = self.kit
        if not kit.tools:
            raise SandboxError(
                f"The {kit.language.name} project needs `{kit.language.program}`, which is not on "
                "PATH; install it, or set `image` in the config."
            )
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
            repo=self.source.cache_scope,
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
            repo=self.source.cache_scope,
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
        needs_root = any(step.needs_root for step in self.given.steps)
        own = self.kit.tools.version if self.kit.tools else ""
        prefers_image = self.given.steps and (needs_root or (own and not satisfies(own, wanted)))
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

    def _pinned_version(self) -> str:
        return pinned_version(self.source.folder / self.guess.recipe.directory, self.source.folder)


def _with_uv_settings(folder: Path, recipe: Recipe) -> Recipe:
    """uv refuses to work in a repo that requires another version of it. A repo's own date wins."""
    pin = recipe.toolchains.get("uv", "")
    with suppress(SandboxError):
        for place in (Folder(folder, recipe.directory), Folder(folder, "")):
            for settings in (
                place.toml("uv.toml"),
                table(place.toml("pyproject.toml"), "tool", "uv"),
            ):
                pin = pin or str(settings.get("required-version", ""))
                recipe = replace(recipe, date="") if "exclude-newer" in settings else recipe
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
