"""Rewrites a runner's arguments, so that it runs the chosen tests and reports in a known form."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

NODE_REPORTER = """
module.exports = async function* (events) {
  for await (const { type, data } of events) {
    if (!/^test:(start|pass|fail|stdout|stderr)$/.test(type)) continue;
    const { name, nesting, file, line, skip, todo, message, details = {} } = data;
    const { error } = details, cause = error?.cause ?? error;
    yield JSON.stringify({
      type, name, nesting, file, line, skipped: Boolean(skip || todo),
      suite: details.type === "suite", ms: details.duration_ms,
      failure: error?.failureType, signal: error?.signal,
      kind: cause?.name, message: String(cause?.message ?? cause ?? ""), stack: cause?.stack,
      Output: message ?? (type === "test:start" ? "" : `${type.slice(5)}: ${name}\\n`),
    }) + "\\n";
  }
};
"""
_CARGO_VALUED = ("--message-format", "--format", "--color", "--test-threads")
_CARGO_NOISE = re.compile(r"-q|-v+|--(quiet|verbose|no-?capture|show-output|no-fail-fast)")
_NODE_REPORTERS = ("--test-reporter", "--test-reporter-destination")
_NODE_VALUED = re.compile(
    r"-[rC]|--(require|import|(experimental-)?loader|conditions|env-file|disable-warning"
    r"|test-(name-pattern|skip-pattern|concurrency|timeout|shard|isolation|coverage-[a-z]+))"
)


class Plan(NamedTuple):
    arguments: list[str]
    """Empty if none of the chosen tests is this call's."""
    test_process: str
    """Matches the command line of a process that runs tests, and of no compiler."""
    layout: str = ""
    """What the tool says about where its packages are."""
    dumps_stack: bool = False
    """On SIGQUIT, a test process tells where it is."""


def _cargo(program: str, given: list[str], request: Mapping[str, Any]) -> Plan | None:
    command = next((word for word in given if not word.startswith(("-", "+"))), "")
    if command not in ("test", "t") or "--no-run" in given:
        return None
    words = [word for word in _without(given, _CARGO_VALUED) if not _CARGO_NOISE.fullmatch(word)]
    after = words.index(command) + 1
    words[after:after] = ["--no-fail-fast", "--message-format", "json-render-diagnostics"]
    words += [*([] if "--" in words else ["--"]), *request["arguments"]]
    # One at a time, a test is named before it runs, so that a crash or a hang has a culprit.
    os.environ.update(RUST_TEST_THREADS="1", CARGO_TERM_QUIET="false", CARGO_TERM_VERBOSE="false")
    os.environ.pop("RUST_TEST_NOCAPTURE", None)
    manifest = [word for word in given if word.endswith("Cargo.toml")]
    where = ["--manifest-path", manifest[0].rpartition("=")[2]] if manifest else []
    layout = _ask(program, "locate-project", "--workspace", "--message-format=plain", *where)
    return Plan(words, r"[^\0]*(/deps/[^/\0]+-[0-9a-f]{16}|/rust_out)\0", layout)


def _go(program: str, given: list[str], request: Mapping[str, Any]) -> Plan | None:
    if given[:1] != ["test"] or "-c" in given:
        return None
    end = given.index("-args") if "-args" in given else len(given)
    own = given[1:end]
    if request["targets"] and "./..." in own and Path("go.mod").exists():
        own[own.index("./...") : own.index("./...") + 1] = request["targets"]
    words = ["test", "-count=1", *own, "-json", "-failfast=false", *request["arguments"]]
    layout = _ask(program, "list", "-m", "-f", "{{.Path}} {{.Dir}}")
    return Plan([*words, *given[end:]], r"[^\0]*\.test\0", layout, dumps_stack=True)


def _node(program: str, given: list[str], request: Mapping[str, Any]) -> Plan | None:
    if "--test" not in given:
        return None
    words = _without(given, _NODE_REPORTERS)
    is_place = [
        not word.startswith("-") and not _NODE_VALUED.fullmatch(before)
        for before, word in zip(["", *words], words)
    ]
    places = [word for n, word in enumerate(words) if is_place[n]]
    options = [word for n, word in enumerate(words) if not is_place[n]]
    if request["targets"]:
        files = [f"{request['root']}/{name}" for name in request["targets"]]
        places = [file for file in files if any(_covers(p, file) for p in places or ["."])]
        if not places:
            return Plan([], "")
    return Plan([f"--test-reporter={request['reporter']}", *options, *places], r"[^\0]*node\0")


def _covers(place: str, file: str) -> bool:
    pattern = os.path.abspath(place)  # noqa: PTH100
    pattern = re.sub(r"\{[^}]*\}|[?+@]\([^)]*\)", "*", pattern.replace("**/", "*"))
    return file == pattern or file.startswith(pattern + "/") or fnmatchcase(file, pattern)


def _without(words: list[str], options: tuple[str, ...]) -> list[str]:
    return [
        word
        for before, word in zip(["", *words], words)
        if before not in options and word.partition("=")[0] not in options
    ]


def _ask(*argv: str) -> str:
    return subprocess.run(argv, capture_output=True).stdout.decode(errors="replace")


PLANS: dict[str, Callable[[str, list[str], Mapping[str, Any]], Plan | None]] = {
    "cargo": _cargo,
    "go": _go,
    "node": _node,
}
