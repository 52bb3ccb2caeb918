"""Spells seeds and an order of tests as a shell command that anyone can run."""

import posixpath
import re
import shlex
from collections.abc import Collection, Mapping, Sequence

Seeds = Mapping[str, str]
"""By the name of what draws them."""

HASH = "PYTHONHASHSEED"
HYPOTHESIS = "hypothesis"
XDIST = "xdist"
LOAD, CLOCK = "SELFDEBUG_LOAD", "SELFDEBUG_CLOCK"
"""Our reporter reads these: a seed for stalls, and the local time at which a test begins."""
_OPTIONS = {
    "pytest-randomly": "--randomly-seed",
    "random-order": "--random-order-seed",
    HYPOTHESIS: "--hypothesis-seed",
}
_KEEP_ORDER = {
    "pytest-randomly": "--randomly-dont-reorganize",
    "random-order": "--random-order-bucket=none",
    XDIST: "-n0",
}
_PLAIN = re.compile(r"(?:python[\d.]* -m \w+|pytest)(?: (?!--(?: |$))[^ ;&|<>#\n]*+)*+")


def is_seed(name: str, value: str) -> bool:
    """Seeds come from logs and from the sandbox, and go into a command."""
    if name == CLOCK:
        return bool(re.fullmatch(r"[0-9-]{10}T[0-9:]{8}", value))
    if name in (HASH, LOAD):
        return bool(re.fullmatch(r"[0-9]{1,10}", value)) and int(value) < 2**32
    return name in _OPTIONS and bool(re.fullmatch(r"[0-9]{1,40}", value))


def seeded(command: str, seeds: Seeds) -> str:
    usable = {name: value for name, value in seeds.items() if is_seed(name, value)}
    variables = [f"{name}={usable[name]}" for name in (HASH, LOAD, CLOCK) if name in usable]
    options = [f"{option}={usable[name]}" for name, option in _OPTIONS.items() if name in usable]
    if not usable:
        return command
    if _PLAIN.fullmatch(command) and (not options or "pytest" in command.split()[:3]):
        return " ".join([*variables, command, *options])
    if options:
        variables.append(f'PYTEST_ADDOPTS="$PYTEST_ADDOPTS {" ".join(options)}"')
    return f"export {' '.join(variables)}; {command}"


def preceded(
    command: str, tests: Sequence[str], directory: str, reorderers: Collection[str]
) -> str:
    """The command, after a run of just these tests in this order."""
    if all("::" in test for test in tests):
        places = (test.partition("::") for test in tests)
        names = [f"{posixpath.relpath(path, directory or '.')}::{rest}" for path, _, rest in places]
        runner = ["pytest", *(option for n, option in _KEEP_ORDER.items() if n in reorderers)]
    else:
        names, runner = list(tests), ["unittest"]
    return f"{shlex.join(['python', '-m', *runner, *names])} && {command}"
