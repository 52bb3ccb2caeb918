"""A job's first run, on the unpatched tree: the only one with the install proxy.

It shows which steps start tests, and leaves the machine that every later run starts from.
"""

import json
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfdebug.sandbox import files
from selfdebug.sandbox.checks import offline_linters, only_lints
from selfdebug.sandbox.contract import (
    Completed,
    Limits,
    Recipe,
    SandboxError,
    SetupStepError,
    Source,
    Step,
)
from selfdebug.sandbox.install import store
from selfdebug.sandbox.install.access import Access
from selfdebug.sandbox.install.shelf import Shelf
from selfdebug.sandbox.isolation.launch import LaunchSpec
from selfdebug.sandbox.isolation.session import SandboxPaths, Session, running
from selfdebug.sandbox.job import machine
from selfdebug.sandbox.job.machine import Places
from selfdebug.sandbox.job.steps import OWN, Pass, Place, TestProcess, Told
from selfdebug.sandbox.languages.python.interpreters import satisfies, version_numbers
from selfdebug.sandbox.languages.python.site_packages import installed_copies
from selfdebug.sandbox.languages.registry import LANGUAGES, framework_of, is_lock
from selfdebug.sandbox.results import plain
from selfdebug.sandbox.stage import VENV, Layout, Stage

if TYPE_CHECKING:
    from selfdebug.sandbox.services import ServiceGroup

MOST_PROCESSES = 20
INSTALL_MEMORY_MB = 8192
INSTALL_PROCESSES = 1024
OUTPUT_KEPT = 8000
_SETUP_ADVICE = "; give commands that work as `setup` in .github/selfdebug.yml"
_STAGING = re.compile(r"(^|/)build/(lib|bdist|temp)[^/]*$")
# A step makes these anew. It would trip over the old ones, or skip the work and so its warnings.
_ARCHIVE = re.compile(r"(^|/)(dist|wheelhouse)/[^/]*\.(whl|tar\.gz)$")
_REBUILT = re.compile(rf"{_STAGING.pattern}|{_ARCHIVE.pattern}|\.doctree$")
_PIP_DATE = "PIP_UPLOADED_PRIOR_TO"
_ONLY_NOW = re.compile(rf"^SELFDEBUG_|^{_PIP_DATE}$|(?i:_proxy)$")
_LACKS_DATES = re.compile(r"missing an upload date|has no publish time|upload-time metadata")
_FINDS_NOTHING = re.compile(r"No solution found|No matching distribution|ResolutionImpossible")
# The same seeds as `python -m venv` gives, from the interpreter's own wheels where it has them.
# Where our uv cannot run (another system's image, say), the slow way gets one that can.
_MAKE_VENV = """
if uv --version; then
    uv venv --no-config --no-project --allow-existing --python "$1" $2 "$VIRTUAL_ENV" || exit
    seed() { [ -f "$1" ] && uv pip install --no-config --no-index "$@"; }
    seed "$3"/ensurepip/_bundled/*.whl || seed /usr/share/python-wheels/pip-*.whl ||
        uv pip install pip
else
    "$1" -m venv $2 "$VIRTUAL_ENV" && { pip install uv || true; }
fi
"""
_PIN_UV = 'uv pip install --no-config --python python --target "$HOME/.local/uv" "uv$1"'
_ASK_VERSION = '"$0" --version 2>/dev/null || "$0" version'
_FETCH_PYTHON = """
UV_HTTP_RETRIES=0 uv --no-config python install --no-bin --install-dir "$1" "$2" >&2 &&
    ls -d "$1"/*/bin/python3 | head -n 1
"""
# As in a runner's tool cache: the newest pip, and setuptools up to Python 3.11.
_SEED_PYTHON = """
add() { uv pip install --no-config --system --python "$pythonLocation/bin/python" "$@"; }
add pip "setuptools; python_version < '3.12'" ||
    add --no-index "$pythonLocation"/lib*/python3*/ensurepip/_bundled/*.whl
"""
_OUTDATED = """
uv pip list --no-config --system --python "$pythonLocation/bin/python" --outdated --format json \\
    >>"$SELFDEBUG_REPORT"
"""


@dataclass(frozen=True, kw_only=True)
class Seen:
    """One step in the first run."""

    skip: str = ""
    """Why it cannot run here."""
    failure: str = ""
    """The end of its output, if it failed."""
    is_deferred: bool = False
    """It is a linter that can as well run later, and was only seen to start."""
    was_online: bool = False
    left_running: bool = False
    told: Told = field(default_factory=Told)
    processes: tuple[TestProcess, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What the first run showed. The texts in it are untrusted."""

    python: str
    steps: tuple[Seen, ...] = ()
    setup: Sequence[str] = ()
    """The commands that followed the steps."""
    root: str = ""
    hosts: Sequence[str] = ()
    """Those that it downloaded from. None if a step failed, which may have wanted more."""
    date: str = ""
    """The recipe's, unless an index or a step could not keep to it."""
    edits_tree: bool = False
    """A step changed the repo's own files, so tests cannot run without the steps."""
    builds_package: bool = False
    """The package is not kept, so a step that uses it needs the one that builds it."""
    had_outage: bool = False
    system_packages: Sequence[str] = ()
    unlike_ci: Sequence[str] = ()
    """The toolchains that are not the ones which the job names."""

    @classmethod
    def parse(cls, data: bytes) -> "Facts":
        def seen(told: Any, processes: Any, **rest: Any) -> Seen:
            found = tuple(filter(None, map(_process, processes)))
            return Seen(told=Told(**told), processes=found, **rest)

        facts = json.loads(data)
        return cls(**facts | {"steps": tuple(seen(**each) for each in facts["steps"])})


@dataclass(kw_only=True)
class FirstRun:
    stage: Stage
    source: Source
    recipe: Recipe
    steps: Sequence[Step]
    """With none, `setup` fills a virtual environment, and only new files of the tree are kept."""
    places: Places
    access: Access
    shelf: Shelf | None
    work: Path
    services: "ServiceGroup | None"
    fetch: Sequence[str]
    """Commands that download what the test runner would, had it run."""
    _had_outage: bool = False
    _builds_package: bool = False
    _date: str = ""

    def build(self, target: Path) -> bytes:
        """Fills `target` with what later runs need, and returns the facts."""
        began, isolated = time.time(), self.stage.is_isolated
        folder = target / "machine" if isolated else Path(self.places.machine)
        files.remove(folder)  # An earlier attempt's.
        for name in machine.FOLDERS:
            files.make_folder(folder / name)
        files.copy_tree(self.source.folder, folder / "repo")
        self.access.localise_tree(folder / "repo")
        self.stage.put_git(folder / "repo")
        files.write_file(folder / "temp/event.json", b"{}")
        proxy = self.access.proxy
        is_lent = bool(self.shelf and proxy and self.shelf.is_filled)
        if self.shelf and proxy and is_lent:
            # A patch's install may reach these too, though this run has no need to.
            proxy.reached.update(self.shelf.lend(target))
        with ExitStack() as held:
            job = self._start(held, folder, target)
            python = self._provide_toolchains(job)
            unlike_ci, lacking = self._compare_toolchains(job)
            if self.shelf and is_lent:
                self.shelf.require_current(self._newer_releases(job))
            self._date = self.recipe.date
            steps = tuple(self._run(job, step) for step in self.steps)
            self._finish(job)
            may_fill = self.shelf and not (is_lent or self.source.is_trial or self._had_outage)
            newer = self._newer_releases(job) if may_fill else None
        for built in {folder, *target.iterdir()}:
            files.reclaim_tree(built)
        if not all(files.is_folder(folder / name) for name in machine.FOLDERS):
            raise SandboxError("A step removed one of the runner's own folders; set `setup`.")
        store.backdate(files.make_folder(target / "cache"))
        asked = files.read_small(folder / machine.SYSTEM_PACKAGES).decode(errors="replace")
        third_party = self.stage.kit.language.third_party
        if self.shelf and proxy and third_party and newer is not None:
            self.shelf.fill(target, third_party(target, self.source.folder), proxy.reached, newer)
        is_whole = all(seen.processes or seen.skip or not seen.failure for seen in steps)
        facts = Facts(
            steps=steps,
            python=job.process.python or python if job.process else python,
            setup=self.recipe.setup or (),
            root=self.places.root,
            hosts=sorted(proxy.reached) if proxy and is_whole else (),
            date=self._date,
            edits_tree=bool(steps) and self._restore_source(folder, began),
            builds_package=self._builds_package,
            had_outage=self._had_outage,
            system_packages=[*asked.split(), *lacking],
            unlike_ci=unlike_ci,
        )
        if self.steps:
            self._keep(folder, target, steps)
        else:
            self._keep_new_files(folder, target)
        return json.dumps(asdict(facts)).encode()

    def _start(self, held: ExitStack, folder: Path, target: Path) -> Pass:
        stage, places, access = self.stage, self.places, self.access
        own = held.enter_context(files.temporary_folder(self.work))
        layout, user = Layout(stage), stage.launcher.user(installing=True)
        layout.put_identity(own / "etc", user)
        files.make_folder(target / "downloads/wheels")
        writable = {
            places.machine: folder,
            places.tmp: folder / "tmp",
            places.downloads: target / "downloads",
            places.exchange: files.make_folder(own / "exchange"),
        }
        programs = machine.put_programs(stage, layout, self.work)
        venv = ""
        if not self.steps:
            files.chown_tree(files.make_folder(target / "venv"), *user)
            venv = layout.put(target / "venv", VENV, writable=True)
        env = machine.variables(stage, places, programs, venv)
        env |= access.index.variables(folder / "home", places.home, layout.show)
        env |= store.authorities(stage.kit, folder / "home", places.home, env)
        if not stage.kit.language.virtualenv:
            env |= store.for_install(stage.kit, layout, target, user)
        for inside, path in writable.items():
            files.chown_tree(path, *user)
            layout.put(path, inside, writable=True)
        services = self.services and held.enter_context(self.services.start(stage, self.work))
        spec = LaunchSpec(
            argv=access.supervisor(stage, layout.tools),
            user=user,
            limits=install_limits(stage.options.limits),
            mounts=layout.mounts,
            scratch_mb={"/dev/shm": 64},
            behind_gateway=services.network if services else "",
            image=stage.image,
        )
        paths = SandboxPaths(
            root=places.root,
            home=places.home,
            exchange=places.exchange,
            tools=layout.tools,
            directory="/",
        )
        session = Session(stage.launcher, spec, paths, {}, stage.options.cancelled, access.channel)
        held.enter_context(running(session))
        recipe = replace(self.recipe, env=self._localised(self.recipe.env))
        # `setup` starts no servers, so there a loopback address means the user's machine.
        online = machine.online(access) if self.steps else access.with_proxy({})
        return Pass(session, places, recipe, env, online)

    def _provide_toolchains(self, job: Pass) -> str:
        """Returns the version of the job's Python."""
        stage, places, wanted = self.stage, self.places, self.recipe.python
        place = job.place(Step(name=""))
        if stage.image_setup:
            place.run(["/bin/sh", "-c", stage.image_setup])
        for name, known in stage.pythons.items():
            program = known or self._fetch_python(place, wanted if name == "default" else name)
            if not program and name != "default":
                continue
            if not program:
                if stage.options.needs_its_python:
                    raise SandboxError(f"Python {wanted} cannot be had here; install it")
                program, used = stage.interpreter.executable, stage.interpreter.version
                stage.options.warn(f"Python {wanted} cannot be had here, so {used} is used")
            make = [program, "-I", "-S", f"{place.tools}/selfdebug_python.py", places.python(name)]
            done = place.run([*make, places.machine, places.exchange, places.wheels])
            self._require(done, "Providing Python")
        if not self.steps:
            self._make_venv(place)
        elif stage.image:
            lines = "".join(
                f"import site; site.addsitedir({s!a})\n" for s in stage.interpreter.sites
            )
            place.run(["python", "-c", _ADD_SITES, lines])
        if self.steps and (stage.kit.language.virtualenv or wanted):
            place.run(["/bin/sh", "-c", _SEED_PYTHON])
        if uv_pin := self.recipe.toolchains.get("uv"):
            self._require(
                place.run(["/bin/sh", "-c", _PIN_UV, "sh", uv_pin]), f"Installing uv{uv_pin}"
            )
        ask = "import sys; print('%d.%d.%d' % sys.version_info[:3])"
        return plain(place.run(["python", "-c", ask]).output.strip()[:20])

    def _compare_toolchains(self, job: Pass) -> tuple[list[str], list[str]]:
        """How those of the job differ here, and the system packages of the missing ones."""
        place, unlike_ci, lacking = job.place(Step(name="")), [], list[str]()
        named = {self.recipe.language, *self.recipe.toolchains} if self.steps else ()
        for language in (each for each in LANGUAGES if each.image and each.name in named):
            done = place.run(["/bin/sh", "-c", _ASK_VERSION, language.program])
            own = ".".join(map(str, version_numbers(done.output)))
            wanted = language.version_for(self.source.folder, self.recipe)
            if done.exit_code:
                unlike_ci.append(f"without {language.name}")
                lacking += language.system_packages
            elif not satisfies(own, wanted):
                unlike_ci.append(f"on {language.name} {own}, not {wanted}")
        return unlike_ci, lacking

    def _newer_releases(self, job: Pass) -> list[str] | None:
        """Of the packages in the job's Python; None if the index does not say."""
        if not self.stage.kit.language.virtualenv:
            return []
        done = job.place(Step(name="")).run(["/bin/sh", "-c", _OUTDATED])
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return [f"{each['name']}=={each['latest_version']}" for each in json.loads(done.report)]
        return None

    def _make_venv(self, place: Place) -> None:
        stage, python = self.stage, self.stage.interpreter
        shares_sites = "--system-site-packages" if stage.image else ""
        library = f"{python.prefix}/lib/{python.site_name}"
        made = place.run(["sh", "-c", _MAKE_VENV, "sh", python.executable, shares_sites, library])
        if stage.kit.language.virtualenv:
            self._require(made, "Making the virtual environment")
        if any("--group" in command for command in self.recipe.setup or ()):
            # Dependency groups are newer than the pip that most interpreters bring.
            place.run(["uv", "pip", "install", "--no-config", "pip>=25.1"])

    def _fetch_python(self, place: Place, version: str) -> str:
        self.stage.options.say(f"Fetching Python {version}")
        folder = self.places.python(f"fetched-{version}")
        done = place.run(["/bin/sh", "-c", _FETCH_PYTHON, "sh", folder, version])
        program = done.output.strip().rpartition("\n")[2]
        self._had_outage |= bool(done.exit_code)
        return program if not done.exit_code and program.startswith(folder) else ""

    def _run(self, job: Pass, written: Step, *, again: bool = False) -> Seen:
        step = job.filled(written)
        if step is None or step.skip:
            return Seen(skip=step.skip if step else "")
        if self._can_wait(job, step):
            return Seen(is_deferred=True)
        access, recipe = self.access, self.recipe
        self.stage.options.say(f"Step: {self._shown(step.name)}")
        step = replace(step, script=access.localise(step.script), env=self._localised(step.env))
        access.begin_step()
        place = job.place(step)
        dated = dict.fromkeys((machine.DATE, _PIP_DATE), self._date) if self._date else {}
        place = replace(place, env={**dated, **place.env})
        command = job.command(step, again=again)
        done = framework_of(recipe).observe(place, replace(recipe, test=command))
        processes = tuple(self._processes(done.report, job))
        told = job.listen()
        blames_date = _LACKS_DATES.search(done.output) or (
            not step.was_red and _FINDS_NOTHING.search(done.output)
        )
        if dated and done.exit_code and blames_date:
            self.stage.options.say(f"Unlike CI: packages newer than {self._date} may be installed")
            self._date = ""
            return self._run(job, written, again=True)
        job.note(step, told, processes)
        seen = Seen(
            told=told,
            processes=processes,
            was_online=access.was_used,
            left_running=done.left_running,
        )
        if not (done.exit_code or done.stopped):
            return seen
        output = plain(access.readable(done.output))[-OUTPUT_KEPT:].strip() or "no output"
        problem = access.network_problem(done.output)
        self._had_outage |= bool(problem or done.stopped)
        if processes or step.was_red:
            return replace(seen, failure=output)
        last_line = output.rpartition("\n")[2][:200]
        missing = f"a program is missing: {last_line}" if done.exit_code == 127 else ""
        return replace(seen, failure=output, skip=problem or step.lacks or missing)

    def _can_wait(self, job: Pass, step: Step) -> bool:
        """Whether it would only stand between a red test or step and the model."""
        is_in_the_way = job.process or any(each.was_red for each in self.steps)
        root = self.source.folder
        is_exempt = step.was_red or step.lacks or step.origin in OWN
        if is_exempt or not (is_in_the_way and only_lints(step, root)):
            return False
        starts = " && ".join(f"{call.start} --help" for call in offline_linters(step, root))
        tried = job.place(step).run(["/bin/sh", "-c", job.command(replace(step, script=starts))])
        return not (tried.exit_code or tried.stopped)

    def _processes(self, report: bytes, job: Pass) -> Iterator[TestProcess]:
        for line in report.splitlines()[:MOST_PROCESSES]:
            with suppress(ValueError, RecursionError):
                if found := _process(json.loads(line)):
                    env = {
                        name: value
                        for name, value in found.env.items()
                        if name not in job.forced and not _ONLY_NOW.search(name)
                    }
                    yield replace(found, env=env)

    def _finish(self, job: Pass) -> None:
        """The recipe's `setup`, and what the test runner would have downloaded and compiled."""
        place, stage = job.at_end(), self.stage
        if self.fetch and job.process:
            place.run(["/bin/sh", "-c", "\n".join(self.fetch)])
        # Only what tests import: whole tools, such as Poetry, take longer to compile than to run.
        if (process := job.process) and process.python:
            own = [site for site in process.sites if site.startswith(self.places.machine)]
            place.run([process.argv[0], "-m", "compileall", "-qq", "-j0", *(own or [os.devnull])])
        env = {"UV_PYTHON": _python_of(place), "UV_COMPILE_BYTECODE": "1"}
        for command in self.recipe.setup or ():
            stage.options.say(f"Installing: {self._shown(command)}")
            self.access.begin_step()
            done = place.run(["/bin/sh", "-ec", self.access.localise(command)], env=env)
            self._require(done, f"The setup step `{self._shown(command)}`", command)
        if job.process or not self.steps:
            store.warm_up(place, stage.kit, process.argv if process else (), stage.options.say)

    def _require(self, done: Completed, step: str, command: str = "") -> None:
        if done.exit_code == 0 and not done.stopped:
            return
        how = f"hit the {done.stopped} limit" if done.stopped else f"exited {done.exit_code}"
        output = self.access.readable(done.output)[-OUTPUT_KEPT:]
        cause, advice = f"{step} {how}", _SETUP_ADVICE
        if problem := self.access.network_problem(done.output):
            cause, advice = f"{cause}: {problem}", ""
        if command:
            raise SetupStepError(f"{cause}{advice}.", output, command, cause)
        raise SandboxError(f"{cause}{advice}.", output)

    def _shown(self, command: str) -> str:
        return " ".join(self.access.readable(command).split())[:200]

    def _localised(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: self.access.localise(value) for name, value in env.items()}

    def _restore_source(self, folder: Path, began: float) -> bool:
        """Makes the tree the source plus the steps' new files. Returns whether they changed any."""
        source, tree, used = self.source.folder, folder / "repo", folder / "used"
        files.remove(used)
        tree.rename(used)
        files.copy_tree(source, tree)
        is_edited = False
        for name, status in files.walk(tree):
            if stat.S_ISREG(status.st_mode):
                # Older than all that was built from it, and than any patch.
                os.utime(tree / name, (began - 2, began - 2))
                is_same = files.is_below(used / name, used) and (
                    files.read_small(used / name) == files.read_small(tree / name)
                )
                is_edited |= not (is_same or is_lock(name) or self.access.forwarder)
        for name, _ in list(files.walk(used, lambda n: n.count("/") > 4 and "doctrees" not in n)):
            if _REBUILT.search(name) and not os.path.lexists(source / name):
                files.remove(used / name)
                self._builds_package |= bool(_ARCHIVE.search(name))

        def moved(name: str) -> bool:
            if files.is_ignored(name):
                return True
            if not os.path.lexists(tree / name):
                (used / name).rename(tree / name)
                return True
            return not files.is_folder(tree / name)

        for _ in files.walk(used, moved):
            pass
        files.remove_tree(used)
        self.stage.put_git(tree)
        return is_edited

    def _keep_new_files(self, folder: Path, target: Path) -> None:
        """They serve any tree with the same dependencies."""
        tree, products = folder / "repo", files.make_folder(target / "products")
        for name, _ in files.walk(tree, lambda n: files.is_ignored(n) or bool(_STAGING.search(n))):
            if not os.path.lexists(self.source.folder / name):
                files.add_file(tree / name, products, name)
        files.remove_tree(folder)

    def _keep(self, folder: Path, target: Path, steps: Sequence[Seen]) -> None:
        places = self.places
        # uv never changes a package that it has unpacked, so no sandbox needs its own copy.
        # It cannot install from a link to a folder, so each file gets one.
        unpacked, shared = folder / "home/.cache/uv/archive-v0", target / "downloads/uv"
        if files.is_below(unpacked, folder) and files.is_folder(unpacked):
            files.remove(shared)
            unpacked.rename(shared)
            files.make_folder(unpacked)
            for name, status in files.walk(shared):
                if stat.S_ISDIR(status.st_mode):
                    files.make_folder(unpacked / name)
                else:
                    (unpacked / name).symlink_to(f"{places.downloads}/uv/{name}")
        sites = sites_of([each for seen in steps for each in seen.processes], folder, places)
        copies = {
            f"{places.machine}/{path.relative_to(folder)}": name
            for path, name in installed_copies(sites, self.source.folder).items()
        }
        files.remove(folder / "copies.json")
        files.write_file(folder / "copies.json", json.dumps(copies).encode())
        if folder != target / "machine":
            shutil.move(folder, target / "machine")


_ADD_SITES = """
import site, sys, os
os.makedirs(site.getsitepackages()[0], exist_ok=True)
open(site.getsitepackages()[0] + "/image.pth", "w").write(sys.argv[1])
"""


def install_limits(limits: Limits) -> Limits:
    return replace(
        limits,
        memory_mb=max(limits.memory_mb, INSTALL_MEMORY_MB),
        processes=max(limits.processes, INSTALL_PROCESSES),
    )


def sites_of(processes: Sequence[TestProcess], folder: Path, places: Places) -> tuple[Path, ...]:
    """The host's paths of the package folders that the tests import from."""
    inside = (site for process in processes for site in process.sites)
    names = (s.removeprefix(f"{places.machine}/") for s in inside if s.startswith(places.machine))
    sites = dict.fromkeys(folder / name for name in names if ".." not in name and name[:1] != "/")
    return tuple(site for site in sites if files.is_below(site, folder) and files.is_folder(site))


def _python_of(place: Place) -> str:
    return f"{place.env['PATH'].partition(':')[0]}/python"


def _process(record: Any) -> TestProcess | None:
    def text(value: object) -> str:
        return str(value).replace("\0", "")

    with suppress(KeyError, TypeError, AttributeError):
        return TestProcess(
            argv=tuple(map(text, record["argv"])) or ("",),
            directory=text(record["directory"]),
            env={text(k): text(v) for k, v in record["env"].items() if "=" not in k},
            sites=tuple(map(text, record.get("sites", ()))),
            python=plain(text(record.get("python", "")))[:20],
        )
    return None
