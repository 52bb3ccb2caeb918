"""Runs tests on candidates by forking a runner that stays in the sandbox."""

import json
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from selfdebug.sandbox.contract import Changes, Completed, Limits, ResidentHost
from selfdebug.sandbox.languages.python import tests
from selfdebug.sandbox.results import SuiteRun, plain

EVERYTHING = ""
OWN_COLLECTIONS = 2
"""The first sets of test files each get a process: the less it holds, the more it can swap."""
MOST_FAILED_STARTS = 2

_VARIABLE = re.compile(r"""([A-Za-z_]\w*)=([^\s$`;&|<>'"\\~]*|'[^']*'|"[^"$`\\]*") +""")
_LAUNCHER = re.compile(r"(?:uv|poetry|pdm|pipenv) run (?:--(?:frozen|locked|no-sync) )*")
_RUNNER = re.compile(r"(?:python[\d.]* -m (pytest|unittest)|(pytest))(?: [^;&|<>`(\n]*)?")


class Way(StrEnum):
    SWAPPED = "swapped"
    """The changed functions were put into a fork of the imported tests."""
    FRESH = "fresh"
    """A fork of the waiting runner imported the patched tree."""
    COLD = "cold"
    """The test command started anew."""


@dataclass(frozen=True)
class Trial:
    changes: Changes
    run: SuiteRun
    way: Way
    why: str = ""
    """Why it fell back."""


class NotWarm(Exception):
    """Only a cold run can tell. The message says why."""


@dataclass(frozen=True)
class PlainCommand:
    """One runner alone. Other steps of a command might read what a patch changes."""

    runner: str
    text: str
    env: Mapping[str, str]


def plain_command(command: str) -> PlainCommand | None:
    text, env = command.strip(), {}
    while found := _VARIABLE.match(text):
        env[found[1]], text = "".join(shlex.split(found[2])), text[found.end() :]
    if found := _LAUNCHER.match(text):
        text = text[found.end() :]
    # In quotes the shell's own signs are harmless, as in -k "not (a or b)".
    found = _RUNNER.fullmatch(re.sub(r"""'[^']*'|"[^"$`]*\"""", "", text))
    return PlainCommand(found[1] or found[2], text, env) if found else None


@dataclass
class _Collection:
    files: frozenset[str]
    problem: str = ""

    def covers(self, files: frozenset[str]) -> bool:
        return EVERYTHING in self.files or files <= self.files


class WarmRunner:
    """For one thread at a time. It starts on first use, and again after any cold command."""

    def __init__(
        self, session: ResidentHost, command: PlainCommand, limits: Limits, base: Changes
    ) -> None:
        """`base` is part of the unpatched tree."""
        self._session, self._command, self._limits, self._base = session, command, limits, base
        self._collections: list[_Collection] = []
        self._asked: set[str] = set()
        self.starts = self._failed_starts = 0
        self._unswappable: tuple[Changes, str] | None = None

    def run(
        self,
        changes: Changes,
        only: Collection[str] | None,
        *,
        brief: bool,
        maybe_once: bool = False,
        **options: Any,
    ) -> Trial:
        """`options` are those of `suite.run_tests`. Raises NotWarm.

        A collection for swaps is traced, which more than doubles its cost. With `maybe_once`,
        it is put off until the same files are needed again.
        """
        fork = _Fork(self, changes, brief, maybe_once, self._session.root, self._session.tools)
        only = [EVERYTHING] if only is None else only
        run = tests.run_tests(fork, self._command.text, self._limits, only=only, **options)
        return Trial(changes, run, Way.FRESH if fork.why else Way.SWAPPED, fork.why)

    def go(
        self,
        argv: Sequence[str],
        request: dict[str, Any],
        changes: Changes,
        seconds: float,
        *,
        maybe_once: bool,
    ) -> tuple[Completed, str]:
        """One fork, and why it had to be a fresh one."""
        self._start(argv, request)
        why = self._why_not_swappable(changes)
        wanted = [EVERYTHING] if "loads_all" in request else request["only"]
        files = frozenset(map(self._file_of, wanted))
        if not why and maybe_once and not any(known.covers(files) for known in self._collections):
            why = "" if files <= self._asked else "these test files are needed for the first time"
            self._asked |= files
        if not why:
            slot = self._collected(files, request, seconds)
            why = self._collections[slot].problem
        if not why:
            answer, completed = self._ask(changes, "swap", request, seconds, slot)
            if "unsafe" not in answer:
                return completed, ""
            why = _reason(answer)
            self._unswappable = changes, why
        answer, completed = self._ask(changes, "fresh", request, seconds)
        if "unsafe" in answer:
            raise NotWarm(_reason(answer))
        return completed, why

    def _why_not_swappable(self, changes: Changes) -> str:
        if self._unswappable and self._unswappable[0] is changes:
            return self._unswappable[1]
        if any(file is None or not path.endswith(".py") for path, file in changes.items()):
            return "a file was removed, or one that is not Python changed"
        if not self._base.keys().isdisjoint(changes):
            return "an issue's test changed"
        return ""

    def _start(self, argv: Sequence[str], request: Mapping[str, Any]) -> None:
        session = self._session
        if session.has_resident and session.resident_owner is self:
            return
        if self._failed_starts < MOST_FAILED_STARTS:
            self._collections, self._asked = [], set()
            self.starts += 1
            paths = [f"{session.tools}/selfdebug_warm/start", session.tools]
            paths += filter(None, [self._command.env.get("PYTHONPATH")])
            ours = {"PYTHONPATH": ":".join(paths), "SELFDEBUG_RUNNER": self._command.runner}
            start = json.dumps({**request, "only": []}).encode()
            session.reset(self._base)
            session.keep(argv, {**self._command.env, **ours}, start, self._limits.test_seconds)
            session.resident_owner = self
            if session.has_resident:
                return
            self._failed_starts += 1
        raise NotWarm("the test runner does not start on the unpatched tree")

    def _collected(self, files: frozenset[str], request: Mapping[str, Any], seconds: float) -> int:
        """The slot of a process that holds these tests, made now if there is none."""
        for slot, collection in enumerate(self._collections):
            if collection.covers(files):
                return slot
        if len(self._collections) > OWN_COLLECTIONS:
            last = self._collections.pop().files
            # Growing by a file at a time would collect the same tests again and again.
            files = files | last if len(last) < len(files) else frozenset([EVERYTHING])
        slot, wanted = len(self._collections), {**request, "only": sorted(files), "done": []}
        answer, _ = self._ask({}, "collect", wanted | {"fail_fast": False}, seconds, slot)
        problem = "the import wrote files" if answer.get("left_files") else ""
        problem = _reason(answer) if "unsafe" in answer else problem
        self._collections.append(_Collection(files, problem))
        return slot

    def _file_of(self, test: str) -> str:
        """A unittest id does not tell where its module's name ends."""
        return test.partition("::")[0] if self._command.runner == "pytest" else EVERYTHING

    def _ask(
        self, changes: Changes, deed: str, request: Mapping[str, Any], seconds: float, slot: int = 0
    ) -> tuple[Mapping[str, Any], Completed]:
        message = {
            "do": deed,
            "slot": slot,
            "request": request,
            "changed": list(changes),
            "base": self._session.base,
        }
        answer, completed = self._session.ask(
            {**self._base, **changes}, message, seconds, importing=deed == "collect"
        )
        if answer is None:
            self._failed_starts += deed == "collect"
            raise NotWarm("a candidate took the waiting runner down")
        return answer, completed


def _reason(answer: Mapping[str, Any]) -> str:
    return plain(str(answer["unsafe"])[:200]) or "unknown"


@dataclass
class _Fork:
    """Looks like a sandbox to `suite.run_tests`, which so reads warm and cold runs alike."""

    runner: WarmRunner
    changes: Changes
    brief: bool
    maybe_once: bool
    root: str
    tools: str
    why: str = ""

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        request: bytes = b"",
        seconds: float | None = None,
    ) -> Completed:
        asked = json.loads(request) | {"brief": self.brief}
        assert seconds is not None
        completed, why = self.runner.go(
            argv, asked, self.changes, seconds, maybe_once=self.maybe_once
        )
        self.why = self.why or why
        return completed
