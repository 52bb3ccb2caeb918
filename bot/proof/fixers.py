"""The repo's own formatters and linters, run to fix what they can."""

from collections.abc import Callable, Collection, Sequence

from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.patch import Author, Patch
from selfdebug.bot.proof.step_fixers import StepFixers
from selfdebug.sandbox.checks import last_call
from selfdebug.sandbox.contract import Changes, File, Step, check_id
from selfdebug.sandbox.results import TestResult
from selfdebug.sandbox.runner.checks import REWRITES, watch


def fixers_patch(
    red: Reproduction, objection_to: Callable[[Changes], str], *, defaults: bool
) -> Patch | None:
    """What the fixers alone do about the red checks; None unless that turns one green.

    `defaults` says that the config lists no fixers, so that a check may serve as its own.
    """
    changes, steps = _mend_steps({}, red, objection_to)
    if steps:
        names = [" ".join(step.id.removeprefix("check: ").split()) for step in steps]
        return Patch(
            changes=changes,
            author=Author.FIXERS,
            title=f"Make {' and '.join(names)} pass",
            explanation=f"{_listed(names)} failed. This is what the repo's own tools write for "
            "that; no model took part.",
        )
    fixed: list[str] = []
    used: list[str] = []
    for check, result in _red_checks(red).items():
        named = {frame.path for frame in result.frames} or red.bug.tree.paths
        for fixers in _plans(check, result, red, defaults):
            candidate, ran = _run_fixers(changes, fixers, named, red)
            if candidate == changes:
                continue
            if objection := objection_to(candidate):
                red.meter.say(f"Not using what `{ran[0]}` wrote: {objection}")
            elif result.id in red.runner.run(candidate, [result.id]).passed:
                changes = candidate
                fixed.append(check)
                used += ran
                break
    if not fixed:
        return None
    return Patch(
        changes=changes,
        author=Author.FIXERS,
        title=f"Make {' and '.join(dict.fromkeys(_tool(c) or c for c in fixed))} pass",
        explanation=f"{_listed(fixed)} failed. This is what {_listed(used)} wrote; "
        "no model took part.",
    )


def polished(
    changes: Changes, red: Reproduction, objection_to: Callable[[Changes], str]
) -> Changes:
    """A programmer's patch after the fixers have been over its files, and over the red steps."""
    written = {path for path, file in changes.items() if file}
    return _mend_steps(_tidy(changes, written, red)[0], red, objection_to)[0]


def _mend_steps(
    changes: Changes, red: Reproduction, objection_to: Callable[[Changes], str]
) -> tuple[Changes, list[Step]]:
    fixers = StepFixers(red.runner, red.bug.tree, red.meter.say, objection_to)
    return fixers.mend(changes, (result for group in red.bug.failures for result in group))


def _plans(check: str, result: TestResult, red: Reproduction, defaults: bool) -> list[list[str]]:
    """The check's own fixer has the best claim. Failing that, all of them get a go."""
    fixers = list(red.runner.environment.recipe.fixers or ())
    own = [fixer for fixer in fixers if _tool(check) and _tool(fixer) == _tool(check)]
    if not own and result.kind == REWRITES and defaults:
        own = [check]
    return [plan for plan in (own, fixers if fixers != own else []) if plan]


def _run_fixers(
    changes: Changes, fixers: Sequence[str], paths: Collection[str], red: Reproduction
) -> tuple[Changes, list[str]]:
    ran = []
    for fixer in fixers:
        if rewritten := _rewrites(fixer, changes, paths, red):
            changes = {**changes, **rewritten}
            ran.append(fixer)
    if not ran:
        return changes, ran
    changes, tidiers = _tidy(changes, set(changes), red, but=fixers[-1])
    return changes, ran + tidiers


def _tidy(
    changes: Changes, paths: Collection[str], red: Reproduction, but: str = ""
) -> tuple[Changes, list[str]]:
    """A fixer gets a file only if the repo kept that file to its liking, or a check insists."""
    ran = []
    for fixer in red.runner.environment.recipe.fixers or ():
        rewritten = {} if fixer == but else _rewrites(fixer, changes, paths, red)
        demanded = {
            frame.path
            for check, result in _red_checks(red).items()
            if _tool(check) and _tool(check) == _tool(fixer)
            for frame in result.frames
        }
        in_doubt = (rewritten.keys() & red.bug.tree.paths) - demanded
        for path in _rewrites(fixer, {}, in_doubt, red):
            del rewritten[path]
        if rewritten:
            changes = {**changes, **rewritten}
            ran.append(fixer)
    return changes, ran


def _rewrites(
    fixer: str, changes: Changes, paths: Collection[str], red: Reproduction
) -> dict[str, File]:
    """Those of `paths` that the fixer changes. Its exit code tells only of what it left."""
    _, call = last_call(fixer)
    tree = red.bug.tree.changed(changes)
    suffixes = (call.tool.suffixes if call else ()) or ("",)
    wanted = {
        p for p in paths if p in tree.paths and p.endswith(suffixes)
    } - red.runner.issue_test.keys()
    if not wanted:
        return {}
    watched = watch(red.runner.holding(changes), fixer, wanted, only_fetched=True)
    return {
        path: File(data, old.executable)
        for path, data in watched.rewritten.items()
        if path in wanted and data is not None and (old := tree.file(path)) and old.data != data
    }


def _red_checks(red: Reproduction) -> dict[str, TestResult]:
    recipe = red.runner.environment.recipe
    failed = {each.id: each for group in red.bug.failures for each in group if not each.step}
    ids = {check: check_id(check, recipe.directory) for check in recipe.checks}
    return {check: failed[name] for check, name in ids.items() if name in failed}


def _tool(command: str) -> str:
    _, call = last_call(command)
    return call.tool.name if call else ""


def _listed(commands: Sequence[str]) -> str:
    return " and ".join(f"`{command}`" for command in dict.fromkeys(commands))
