"""Finds a job and its matrix leg in a workflow, and reads its recipe."""

import math
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from selfdebug.bot.ci.workflows.actions import python_version
from selfdebug.bot.ci.workflows.document import (
    Table,
    TooMuchWork,
    items,
    local_path,
    mapping,
    read_document,
    read_file,
    spend,
    text,
    triggers,
    work_limit,
    workflow_paths,
)
from selfdebug.bot.ci.workflows.expressions import (
    PLACEHOLDER,
    Partial,
    Scope,
    Unknown,
    as_text,
    fill,
    holds,
    unknown_in,
    value_of,
)
from selfdebug.bot.ci.workflows.job import (
    NOT_TESTS,
    Gap,
    JobRecipe,
    Known,
    Origin,
    looks_like_tests,
)
from selfdebug.bot.ci.workflows.publishing import job_publishes
from selfdebug.bot.ci.workflows.steps import MAX_STEPS, PUBLISHES, Walk
from selfdebug.bot.errors import ConfigError
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.yamlfile import MAX_BYTES, Value
from selfdebug.sandbox.contract import RUNNER_TEMP, WORKSPACE, Service
from selfdebug.sandbox.languages.registry import DEFAULT, LANGUAGES

# A job's services, and the image that it runs in.

MAX_SERVICES = 10
_PORTS = re.compile(r"(?:(?:[\d.]+:)?(\d{1,5}):)?(\d{1,5})(?:/tcp)?")
_IGNORED_OPTIONS = ("--health-", "--name", "--hostname")


def _read_services(job: Table, scope: Scope, origin: Origin, gaps: list[Gap]) -> Iterator[Service]:
    declared = job.get("services")
    if isinstance(declared, str):
        gaps.append(Gap("the services are computed", origin))
    for place, (name, value) in enumerate(mapping(declared).items()):
        if place == MAX_SERVICES:
            gaps.append(Gap(f"only {MAX_SERVICES} services are read", origin))
            return
        caveats: list[str] = []
        if service := _service(name, _as_table(value), scope, caveats):
            yield service
        gaps += (Gap(f"service {name}: {caveat}", origin) for caveat in caveats)


def _read_image(job: Table, scope: Scope, origin: Origin, gaps: list[Gap]) -> str:
    caveats: list[str] = []
    image = _image(_as_table(job.get("container")), scope, caveats)
    gaps += (Gap(f"the container: {caveat}", origin) for caveat in caveats)
    return image


def _job_context(services: tuple[Service, ...]) -> dict[str, Any]:
    """For `job.services.NAME.ports[PORT]`."""
    return {
        each.name: {"ports": {str(own): str(port) for port, own in each.ports.items()}}
        for each in services
    }


def _as_table(value: Value) -> Table:
    return {"image": value} if isinstance(value, str) else mapping(value)


def _image(container: Table, scope: Scope, caveats: list[str]) -> str:
    image = fill(text(container.get("image")), scope).strip()
    if what := unknown_in(image):
        caveats.append(f"its image depends on {what}")
        return ""
    unused = [
        key for key in ("credentials", "volumes", "command", "entrypoint") if key in container
    ]
    caveats += (f"`{key}` is left out" for key in unused if image)
    return image


def _service(name: str, container: Table, scope: Scope, caveats: list[str]) -> Service | None:
    """GitHub starts no service whose image is empty."""
    if not (image := _image(container, scope, caveats)):
        return None
    env = {key: fill(text(value), scope) for key, value in mapping(container.get("env")).items()}
    published = [fill(text(port), scope) for port in items(container.get("ports"))]
    health = ""
    for option, value in _options(fill(text(container.get("options")), scope), caveats):
        if option == "--health-cmd":
            health = value
        elif option in ("-e", "--env") and "=" in value:
            key, _, env[key] = value.partition("=")
        elif option in ("-p", "--publish"):
            published.append(value)
        elif not option.startswith(_IGNORED_OPTIONS):
            caveats.append(f"the option {option} is left out")
    if what := unknown_in(health):
        caveats.append(f"its health check depends on {what}")
        health = ""
    caveats += (f"{key} depends on {unknown_in(v)}" for key, v in env.items() if unknown_in(v))
    ports = {}
    for port in published:
        if found := _PORTS.fullmatch(port.strip()):
            ports[int(found[1] or 0) or int(found[2])] = int(found[2])
        else:
            caveats.append(f"the port {port} is not understood")
    known = {key: value for key, value in env.items() if not unknown_in(value)}
    return Service(name=name, image=image, env=known, ports=ports, health=health)


def _options(line: str, caveats: list[str]) -> Iterator[tuple[str, str]]:
    try:
        words = shlex.split(line)
    except ValueError:
        caveats.append("its options have an unclosed quote")
        return
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("-"):
            option, equals, value = word.partition("=")
            yield option, value if equals else following


# A job's matrix legs, and the names under which GitHub shows them.

MAX_LEGS = 256
"""GitHub's own limit."""
MAX_COMBINATIONS = 4096
"""Before `exclude`."""
MAX_DEPTH = 8
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class _Leg:
    values: dict[str, Any]
    shown: tuple[str, ...] = ()
    """The keys whose values GitHub appends to the job's name."""
    caveat: str = ""
    """Why the matrix is not wholly known."""


def _legs_of(job: Table, scope: Scope) -> list[_Leg]:
    matrix = _evaluated(mapping(job.get("strategy")).get("matrix") or {}, scope)
    if not isinstance(matrix, dict):
        return [_Leg(Partial(), caveat=_computed(matrix))]
    include, exclude = (matrix.pop(key, None) or [] for key in ("include", "exclude"))
    dynamic = [part for part in (*matrix.values(), include, exclude) if not isinstance(part, list)]
    axes = {
        key: values if isinstance(values, list) else [as_text(Unknown(f"matrix.{key}"))]
        for key, values in matrix.items()
    }
    too_many = [_Leg(Partial(), caveat=f"the matrix has more than {MAX_LEGS} legs")]
    rules = max(len(_tables(include)), len(_tables(exclude)))
    if math.prod(map(len, axes.values())) > MAX_COMBINATIONS or rules > MAX_LEGS:
        return too_many
    # Each combination is compared with the rules, and each leg is named from its values.
    count = math.prod(map(len, axes.values())) + rules
    spend(count * (10 + len(str([axes, include, exclude])) // 4))
    combinations = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    kept = [c for c in combinations if c and not any(_fits(x, c) for x in _tables(exclude))]
    if len(kept) > MAX_LEGS:
        return too_many
    legs = _with_included(kept, tuple(axes), _tables(include)) or [_Leg({})]
    if not isinstance(include, list):
        legs = [replace(leg, values=Partial(leg.values)) for leg in legs]
    return [replace(leg, caveat=_computed(dynamic[0])) for leg in legs] if dynamic else legs


def _names_of(key: str, job: Table, leg: _Leg, scope: Scope) -> list[str]:
    """The name that GitHub shows, and then other spellings. They may hold placeholders."""
    template = text(job.get("name")).strip() or key
    name = fill(template, {**scope, "matrix": leg.values}).strip() or key
    if "${{" in template and "matrix" in template:
        return [name]
    listed = [", ".join(_flat([leg.values[k] for k in keys])) for keys in (leg.shown, leg.values)]
    if isinstance(leg.values, Partial):
        listed.append(as_text(Unknown("matrix")))
    return [f"{name} ({values})" for values in listed if values] or [name]


def _as_named(leg: _Leg, pattern: str, name: str) -> _Leg | None:
    """The leg, if `pattern` fits `name`, with the matrix values that only the name gives away."""
    pattern, name = " ".join(pattern.split()), " ".join(name.split())
    start = name.removesuffix("...").removesuffix("…")
    if pattern == name or (len(start) > 90 and start != name and pattern.startswith(start)):
        return leg
    first, *pieces = PLACEHOLDER.split(pattern)
    if not pieces or not name.startswith(first) or not name.endswith(pieces[-1]):
        return None
    values, rest = type(leg.values)(leg.values), name[len(first) :]
    for place in range(0, len(pieces), 2):
        what, after = pieces[place].strip(), pieces[place + 1]
        end = rest.rfind(after) if place + 2 == len(pieces) else rest.find(after)
        if end < 0:
            return None
        if what.startswith("matrix.") and what.count(".") == 1 and end:
            values[what.removeprefix("matrix.")] = _BOOLEANS.get(rest[:end], rest[:end])
        rest = rest[end + len(after) :]
    is_whole = not isinstance(values, Partial) and not any(map(unknown_in, _flat(values)))
    return replace(leg, values=values, caveat="" if is_whole else leg.caveat)


def _computed(part: Any) -> str:
    source = part.what if isinstance(part, Unknown) else "something that is no list"
    return f"the matrix is computed from {source}"


def _evaluated(value: Any, scope: Scope, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        return Unknown(f"values nested over {MAX_DEPTH} deep")
    if isinstance(value, dict):
        return {key: _evaluated(item, scope, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_evaluated(item, scope, depth + 1) for item in value]
    if not isinstance(value, str):
        return value
    value = value_of(value, scope) if scope else value
    if isinstance(value, str):
        return _BOOLEANS.get(value.lower(), value)
    return _evaluated(value, {}, depth)


def _tables(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _fits(rule: Any, value: Any) -> bool:
    if isinstance(rule, dict) and isinstance(value, dict):
        return all(key in value and _fits(part, value[key]) for key, part in rule.items())
    return bool(rule == value)


def _with_included(
    combinations: list[dict[str, Any]], axes: tuple[str, ...], include: list[dict[str, Any]]
) -> list[_Leg]:
    """An entry extends each combination whose own values it keeps; failing that, it is a leg."""
    added = []
    for entry in include:
        own = {key: value for key, value in entry.items() if key in axes}
        extended = [combination for combination in combinations if _fits(own, combination)]
        for combination in extended:
            combination.update({key: value for key, value in entry.items() if key not in axes})
        added += [] if extended else [_Leg(entry, tuple(entry))]
    return [*(_Leg(combination, axes) for combination in combinations), *added]


def _flat(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _flat(item)
    elif shown := as_text(value):
        yield shown


# Choosing a job, and reading it.

MAX_JOBS = 100
MAX_SEARCHED = 40
MAX_LEGS_READ = 12
_LIKELY_FILE = re.compile(r"test|\bci\b|python|build|main")
_DOES_THE_WORK = re.compile(
    r"cibuildwheel|maturin-action|build-push-action|build-and-inspect|codeql-action|codspeed"
)
"""The steps around these actions only prepare for them."""
_ONLY_TALKS = re.compile(r"\s*+(?:#.*|(?:echo|exit) [^(`]*)?")
_PYTHON_KEY = re.compile(r"py(?:thon)?(?:[-_]?v(?:er(?:sion)?)?)?")
_TOOLCHAIN_KEY = re.compile(r"(?:go|node|rust|toolchain)(?:[-_]?version)?")
_CLASSIFIER = re.compile(r"Programming Language :: Python :: (3\.\d\d?)\b")
_SYSTEMS = {"windows": "Windows", "macos": "macOS"}
_UNUSUAL = re.compile(
    r"pypy|graal|\dt\b|-dev\b|nightly|beta|alpha|bench|lowest|min\b|main\b|^true$"
)


class _Rank(NamedTuple):
    """The least is the main test job."""

    fit: tuple[bool, ...]
    is_rare: bool
    """No change starts it."""
    likeness: tuple[int, ...]


_Ranked = tuple[_Rank, JobRecipe]


@dataclass(frozen=True)
class _Choice:
    key: str
    job: Table
    leg: _Leg
    name: str
    siblings: int


@work_limit()
def read_job(data: bytes, path: str, known: Known) -> JobRecipe:
    """Raises ConfigError if the file is no workflow, or has no job of the known name."""
    ranked = _ranked(data, path, known, None)
    recipe = min(ranked, key=itemgetter(0))[1]
    if known.job and len(ranked) > 1:
        caveat = Gap("several jobs or legs have this name, and one was chosen", recipe.origin)
        return replace(recipe, gaps=(*recipe.gaps, caveat))
    return recipe


@work_limit()
def find_test_job(root: Path, known: Known, caveats: list[str]) -> JobRecipe | None:
    """Of all the repo's workflows, the job that best stands for its tests."""
    paths = sorted(workflow_paths(root), key=lambda path: not _LIKELY_FILE.search(path.lower()))
    if len(paths) > MAX_SEARCHED:
        caveats.append(f"only {MAX_SEARCHED} workflows are searched for the job that tests")
    ranked = []
    for path in paths[:MAX_SEARCHED]:
        try:
            ranked += _ranked(read_file(root, path), path, known, None)
        except ConfigError as error:
            caveats.append(str(error))
            if isinstance(error, TooMuchWork):
                break
    tested = [pair for pair in ranked if pair[1].tests and not pair[1].skip]
    if paths and not tested:
        caveats.append("no step of a workflow is seen to run tests")
        caveats += dict.fromkeys(str(gap) for _, job in ranked if not job.steps for gap in job.gaps)
    return min(tested, key=itemgetter(0))[1] if tested else None


@work_limit()
def all_jobs(root: Path, known: Known) -> list[JobRecipe]:
    """The legs of the jobs that run on a change. Of each, the likeliest to run here is first.

    A workflow that is not read stands for its jobs, and says why.
    """
    jobs: list[JobRecipe] = []
    for place, path in enumerate(workflow_paths(root)):
        try:
            if place >= MAX_SEARCHED:
                raise ConfigError(f"only {MAX_SEARCHED} workflows are read")
            data = read_file(root, path)
            if keys := _run_on_changes(read_document(data, path)):
                ranked = _ranked(data, path, known, None, MAX_LEGS)
                jobs += (job for _, job in ranked if job.origin.job in keys)
        except ConfigError as error:
            why = single_line(str(error).partition("; ")[0], 200)
            jobs.append(JobRecipe(origin=Origin(path, path), name=path, skip=why))
    return [replace(job, skip=_why_not_here(job)) for job in jobs]


def _run_on_changes(document: Table) -> set[str]:
    """The keys of the jobs that a pull request, or a push to a branch, may start."""
    on, jobs = triggers(document), list(mapping(document["jobs"]).items())[:MAX_JOBS]
    conditions = {key: text(mapping(job).get("if")) for key, job in jobs}
    needs = {
        key: set(map(text, items(mapping(job).get("needs"))))
        for key, job in jobs
        if not re.search(r"(?:always|cancelled)\(", conditions[key])
    }
    filters = mapping(on.get("push")).keys()
    tags_only = "tags" in filters and filters.isdisjoint(("branches", "branches-ignore"))
    keys: set[str] = set()
    for event in on.keys() & ({"pull_request"} if tags_only else {"pull_request", "push"}):
        scope = {"github": Partial(event_name=event, ref_type="branch", head_ref="selfdebug/fix")}
        started = {key for key, when in conditions.items() if holds(when, scope) is not False}
        while blocked := {key for key in started if not started.issuperset(needs.get(key, ()))}:
            started -= blocked
        keys |= started
    return keys


def _why_not_here(job: JobRecipe) -> str:
    if job.skip or job.system:
        return job.skip or f"it runs on {job.system}"
    if "bench" in f"{job.origin.job} {job.called}".lower() and "test" not in job.origin.job:
        return "it measures speed"
    if worker := next((s.skip for s in job.steps if _DOES_THE_WORK.search(s.skip)), ""):
        return "" if job.tests else worker
    lines = (line for step in job.steps if not step.skip for line in step.script.split("\n"))
    return "it has no step that can run here" if all(map(_ONLY_TALKS.fullmatch, lines)) else ""


def _ranked(
    data: bytes, path: str, known: Known, inputs: Table | None, most_legs: int = 1
) -> list[_Ranked]:
    """`inputs` are those of the job that calls this workflow, if one does."""
    spend(min(len(data), MAX_BYTES) // 2)
    document = read_document(data, path)
    jobs = {key: mapping(job) for key, job in mapping(document["jobs"]).items()}
    if len(jobs) > MAX_JOBS:
        raise ConfigError(f"{path} has more than {MAX_JOBS} jobs; split it")
    # What is not here, `secrets` above all, is never given a value.
    scope = {
        "github": Partial(workspace=WORKSPACE, event_name=known.event, ref_type="branch"),
        "runner": Partial(os="Linux", arch="X64", temp=RUNNER_TEMP, debug=""),
        "inputs": Partial(_default_inputs(document) | _typed(inputs or {})),
    }
    if known.job:
        choices = _named(jobs, scope, known.job)
    else:
        # A given folder may belong to any leg.
        most = max(most_legs, min(MAX_LEGS_READ, MAX_JOBS // len(jobs)) if known.directory else 1)
        choices = [c for key, job in jobs.items() for c in _legs(key, job, scope, known)[:most]]
    if not choices:
        raise ConfigError(
            f"{path} has no job named {single_line(known.job, 100)!r}; "
            "set `setup` and `test` in .github/selfdebug.yml"
        )
    ranked = []
    on_changes = _run_on_changes(document)
    for choice in choices:
        is_rare = choice.key not in on_changes
        called = local_path(text(choice.job.get("uses")))
        if inputs is None and called:
            given, leg = mapping(choice.job.get("with")), {**scope, "matrix": choice.leg.values}
            filled: Table = {name: fill(text(value), leg) for name, value in given.items()}
            callee = replace(known, job=known.job.partition(" / ")[2])
            for rank, job in _ranked(
                known.read(called).encode(), called, callee, filled, most_legs
            ):
                name = known.job or f"{choice.name} / {job.name}"
                origin = Origin(path, choice.key)
                job = replace(job, name=name, origin=origin, called=job.origin.job)
                ranked.append((rank._replace(is_rare=is_rare), _barred(job, choice)))
            continue
        recipe = _read(document, path, choice, scope, known)
        ranked.append((_rank(recipe, choice, known, is_rare), recipe))
    return ranked


def _default_inputs(document: Table) -> dict[str, Any]:
    declared = mapping(mapping(triggers(document).get("workflow_call")).get("inputs"))
    optional = {k: mapping(v) for k, v in declared.items() if mapping(v).get("required") != "true"}
    return _typed({name: each.get("default") for name, each in optional.items()})


def _typed(values: Table) -> dict[str, Any]:
    return {name: _BOOLEANS.get(text(value), value) for name, value in values.items()}


def _named(jobs: dict[str, Table], scope: Scope, name: str) -> list[_Choice]:
    """Those that fit the name best: a placeholder fits anything, and so counts for little."""
    fits: dict[int, list[_Choice]] = {}
    for key, job in jobs.items():
        # The jobs of a reusable workflow are shown as `caller / callee`.
        own = name.partition(" / ")[0] if "uses" in job else name
        for leg in _legs_of(job, scope):
            for pattern in islice(_fitting(_names_of(key, job, leg, scope), leg, own), 1):
                literal = len(re.sub(r"\$\{\{[^}]*+\}\}", "", pattern[0]))
                fits.setdefault(literal, []).append(_Choice(key, job, pattern[1], name, 1))
    return fits[max(fits)][:MAX_LEGS_READ] if fits else []


def _fitting(patterns: list[str], leg: _Leg, name: str) -> Iterator[tuple[str, _Leg]]:
    return ((pattern, found) for pattern in patterns if (found := _as_named(leg, pattern, name)))


def _legs(key: str, job: Table, scope: Scope, known: Known) -> list[_Choice]:
    """The likeliest to run here come first."""

    def rank(leg: _Leg) -> tuple[bool, int, bool, list[int]]:
        versions = (python_version(as_text(v))[0] for k, v in leg.values.items() if "py" in k)
        at_hand = any(known.has_python(version) for version in versions if version)
        return bool(_other_system(job, leg, scope)), _oddities(leg), not at_hand, _age(leg)

    placed = (_in_folder(job, leg, scope, known) for leg in _legs_of(job, scope))
    legs = [each for leg in placed for each in _on_each_python(leg, known)][:MAX_LEGS]
    best = sorted(legs, key=rank)
    return [_Choice(key, job, leg, _names_of(key, job, leg, scope)[0], len(legs)) for leg in best]


def _on_each_python(leg: _Leg, known: Known) -> list[_Leg]:
    """A computed list of Pythons is, as a rule, the one that the package declares."""
    keys = (k for k, v in leg.values.items() if _PYTHON_KEY.fullmatch(k) and unknown_in(as_text(v)))
    if not (key := next(keys, "")):
        return [leg]
    declared = _CLASSIFIER.findall(known.read(posixpath.join(known.directory, "pyproject.toml")))
    values = (type(leg.values)(leg.values | {key: each}) for each in dict.fromkeys(declared))
    return [replace(leg, values=each) for each in islice(values, MAX_LEGS_READ)] or [leg]


def _in_folder(job: Table, leg: _Leg, scope: Scope, known: Known) -> _Leg:
    """A computed matrix often lists the projects of one language, so the folder gives its value."""
    if not (known.directory and leg.caveat):
        return leg
    steps = [mapping(step) for step in items(job.get("steps"))[:MAX_STEPS]]
    said = "\n".join(text(step.get("run") or step.get("uses"))[:1000] for step in steps)
    files = (
        name for each in LANGUAGES if each.commands.search(said) for name in each.project_files
    )
    if not any(known.read(f"{known.directory}/{name}") for name in files):
        return leg
    for holder in (mapping(mapping(job.get("defaults")).get("run")), *steps):
        folder = fill(text(holder.get("working-directory")), {**scope, "matrix": leg.values})
        found = unknown_in(folder) and _as_named(leg, posixpath.normpath(folder), known.directory)
        if found:
            return found
    return leg


def _rank(recipe: JobRecipe, choice: _Choice, known: Known, is_rare: bool) -> _Rank:
    """The main test job is usually the one with the largest matrix."""
    fit = (
        not recipe.tests,
        bool(known.directory) and recipe.folder != known.directory,
        not (recipe.python or any(DEFAULT.commands.search(step.script) for step in recipe.steps)),
        bool(recipe.system),
    )
    likeness = (
        bool(NOT_TESTS.search(choice.key.lower())),
        bool(_oddities(choice.leg)),
        any(step.skip.startswith("it needs") and looks_like_tests(step) for step in recipe.steps),
        choice.siblings == 1,
        bool(recipe.services or recipe.image),
        -choice.siblings,
    )
    return _Rank(fit, is_rare, likeness)


def _age(leg: _Leg) -> list[int]:
    """Of a toolchain other than Python. The newest is most like this machine's."""
    named = " ".join(as_text(v) for k, v in leg.values.items() if _TOOLCHAIN_KEY.fullmatch(k))
    if re.search(r"\b(?:stable|latest|current|lts)\b", named):
        return []
    return [-int(part) for part in re.findall(r"\d{1,9}", named)] or [0]


def _oddities(leg: _Leg) -> int:
    return sum(bool(_UNUSUAL.search(value.lower())) for value in _flat(leg.values))


def _other_system(job: Table, leg: _Leg, scope: Scope) -> str:
    runs_on = mapping(job.get("runs-on")).get("labels") or job.get("runs-on")
    labels = fill(" ".join(map(text, items(runs_on))), {**scope, "matrix": leg.values}).lower()
    found = (name for word, name in _SYSTEMS.items() if word in labels)
    return "" if unknown_in(labels) else next(found, "")


def _read(document: Table, path: str, choice: _Choice, scope: Scope, known: Known) -> JobRecipe:
    job, leg, origin = choice.job, choice.leg, Origin(path, single_line(choice.key, 60))
    if uses := text(job.get("uses")):
        why = f"it calls the reusable workflow {single_line(uses, 100)}, which is not read"
        return JobRecipe(origin=origin, name=choice.name, gaps=(Gap(why, origin),), skip=why)
    gaps = [Gap(leg.caveat, origin)] if leg.caveat else []
    if system := _other_system(job, leg, scope):
        gaps.append(Gap(f"it runs on {system}, and is read as if on Linux", origin))
    scope = {**scope, "matrix": leg.values}
    shared = {name: fill(text(v), scope) for name, v in mapping(document.get("env")).items()}
    shared |= {name: fill(text(v), scope) for name, v in mapping(job.get("env")).items()}
    services = tuple(_read_services(job, {**scope, "env": shared}, origin, gaps))
    image = _read_image(job, scope, origin, gaps)
    scope = {**scope, "job": Partial(services=_job_context(services))}
    bare = JobRecipe(
        origin=origin,
        name=choice.name,
        services=services,
        image=image,
        gaps=tuple(gaps),
        system=system,
        # Unless a step says otherwise.
        python=next((as_text(v) for k, v in leg.values.items() if _PYTHON_KEY.fullmatch(k)), ""),
    )
    return _barred(Walk(document, job, scope, origin, known).into(bare), choice)


def _barred(recipe: JobRecipe, choice: _Choice) -> JobRecipe:
    publishes = job_publishes(choice.key, choice.job, tests=recipe.tests)
    return replace(recipe, skip=PUBLISHES) if publishes else recipe
