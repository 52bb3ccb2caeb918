"""Finds a job and its matrix leg in a workflow, and reads its recipe."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from selfdebug.bot.errors import ConfigError
from selfdebug.bot.evidence.workflows.actions import python_version
from selfdebug.bot.evidence.workflows.containers import job_context, read_image, read_services
from selfdebug.bot.evidence.workflows.distil import distil
from selfdebug.bot.evidence.workflows.document import Table, items, mapping, read_document, text
from selfdebug.bot.evidence.workflows.expressions import Partial, Scope, as_text, fill, unknown_in
from selfdebug.bot.evidence.workflows.job import WORKSPACE, Gap, JobRecipe, Known, Origin
from selfdebug.bot.evidence.workflows.matrix import Leg, as_named, legs_of, names_of
from selfdebug.bot.evidence.workflows.roles import TEST_WORD
from selfdebug.bot.evidence.workflows.walk import Walk
from selfdebug.bot.inert import single_line

MAX_JOBS = 100
_RUNNER = {"os": "Linux", "arch": "X64", "temp": "/tmp", "debug": ""}
_SYSTEMS = {"windows": "Windows", "macos": "macOS"}
_UNUSUAL = re.compile(r"pypy|graal|\dt\b|-dev\b|nightly|lowest|min\b|main\b|^true$")


@dataclass(frozen=True)
class _Choice:
    key: str
    job: Table
    leg: Leg
    name: str
    siblings: int


def read_job(data: bytes, path: str, known: Known) -> JobRecipe:
    """Raises ConfigError if the file is no workflow, or has no job of the known name."""
    document = read_document(data, path)
    jobs = {key: mapping(job) for key, job in mapping(document["jobs"]).items()}
    if len(jobs) > MAX_JOBS:
        raise ConfigError(f"{path} has more than {MAX_JOBS} jobs; split it")
    scope = {"github": Partial(known.github, workspace=WORKSPACE), "runner": Partial(_RUNNER)}
    if known.job:
        choices = _named(jobs, scope, known.job)
    else:
        choices = [_best_leg(key, job, scope, known) for key, job in jobs.items()]
    if not choices:
        raise ConfigError(
            f"{path} has no job named {single_line(known.job, 100)!r}; "
            "set `setup` and `test` in .github/selfdebug.yml"
        )
    read = [(_read(document, path, choice, scope, known), choice) for choice in choices]
    recipe, _ = min(read, key=lambda pair: _unfitness(*pair, scope))
    if known.job and len(choices) > 1:
        doubt = Gap("several jobs or legs have this name, and one was chosen", recipe.origin)
        return replace(recipe, gaps=(*recipe.gaps, doubt))
    return recipe


def _named(jobs: dict[str, Table], scope: Scope, name: str) -> list[_Choice]:
    """Those that fit the name best: a placeholder fits anything, and so counts for little."""
    fits: dict[int, list[_Choice]] = {}
    for key, job in jobs.items():
        # The jobs of a reusable workflow are shown as `caller / callee`.
        own = name.partition(" / ")[0] if "uses" in job else name
        for leg in legs_of(job, scope):
            for pattern in islice(_fitting(names_of(key, job, leg, scope), leg, own), 1):
                literal = len(re.sub(r"\$\{\{[^}]*+\}\}", "", pattern[0]))
                fits.setdefault(literal, []).append(_Choice(key, job, pattern[1], name, 1))
    return fits[max(fits)][:10] if fits else []


def _fitting(patterns: list[str], leg: Leg, name: str) -> Iterator[tuple[str, Leg]]:
    return ((pattern, found) for pattern in patterns if (found := as_named(leg, pattern, name)))


def _best_leg(key: str, job: Table, scope: Scope, known: Known) -> _Choice:
    def unfitness(leg: Leg) -> tuple[bool, ...]:
        versions = (python_version(as_text(v))[0] for k, v in leg.values.items() if "py" in k)
        at_hand = any(known.has_python(version) for version in versions if version)
        return bool(_other_system(job, leg, scope)), _is_unusual(leg), not at_hand

    legs = legs_of(job, scope)
    leg = min(legs, key=unfitness)
    return _Choice(key, job, leg, names_of(key, job, leg, scope)[0], len(legs))


def _unfitness(recipe: JobRecipe, choice: _Choice, scope: Scope) -> tuple[int, ...]:
    """The main test job is usually the one with the largest matrix."""
    return (
        not recipe.runs_tests,
        bool(_other_system(choice.job, choice.leg, scope)),
        _is_unusual(choice.leg),
        not (recipe.runs_tests or TEST_WORD.search(choice.key.lower())),
        -choice.siblings,
    )


def _is_unusual(leg: Leg) -> bool:
    return any(_UNUSUAL.search(as_text(value).lower()) for value in leg.values.values())


def _other_system(job: Table, leg: Leg, scope: Scope) -> str:
    runs_on = mapping(job.get("runs-on")).get("labels") or job.get("runs-on")
    labels = fill(" ".join(map(text, items(runs_on))), {**scope, "matrix": leg.values}).lower()
    found = (name for word, name in _SYSTEMS.items() if word in labels)
    return "" if unknown_in(labels) else next(found, "")


def _read(document: Table, path: str, choice: _Choice, scope: Scope, known: Known) -> JobRecipe:
    job, leg, origin = choice.job, choice.leg, Origin(path, single_line(choice.key, 60))
    if uses := text(job.get("uses")):
        gap = Gap(f"it calls the reusable workflow {uses}, which is not read", origin)
        return JobRecipe(origin=origin, name=choice.name, gaps=(gap,))
    gaps = [Gap(leg.doubt, origin)] if leg.doubt else []
    if system := _other_system(job, leg, scope):
        gaps.append(Gap(f"it runs on {system}, and is read as if on Linux", origin))
    scope = {**scope, "matrix": leg.values}
    shared = {name: fill(text(v), scope) for name, v in mapping(document.get("env")).items()}
    shared |= {name: fill(text(v), scope) for name, v in mapping(job.get("env")).items()}
    services = tuple(read_services(job, {**scope, "env": shared}, origin, gaps))
    image = read_image(job, scope, origin, gaps)
    scope = {**scope, "job": Partial(services=job_context(services))}
    bare = JobRecipe(
        origin=origin, name=choice.name, services=services, image=image, gaps=tuple(gaps)
    )
    return distil(bare, Walk(document, job, scope, origin, known).through_steps(), known)
