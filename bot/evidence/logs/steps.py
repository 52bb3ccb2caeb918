"""One step of a job: its script, its environment and the end of its output."""

import re
import shlex
from collections import deque

from selfdebug.bot.evidence.logs.commands import find_test_commands
from selfdebug.bot.evidence.logs.lines import CUT
from selfdebug.bot.evidence.logs.paths import RUNNER_PATH, WORKSPACE

_TAIL_LINES = 1000
_MAX_HEADER = 100_000
_SETTING = re.compile(r"  ([A-Za-z_]\w*):(?: (.*))?")
_TOOL_CACHE = re.compile(r"[/\\](?:Python|PyPy)[/\\](\d\.\d+)")
_SEEDS = {
    "pytest-randomly": r"Using --randomly-seed=(\d+)",
    "random-order": r"Using --random-order-seed=(\S+)",
    "PYTHONHASHSEED": r"(?:[\w.-]++:? (?:run-?test[\w-]*: |set_env |env )|  )?"
    r"PYTHONHASHSEED(?:=|: )'?(\d+)",
}
SEED = re.compile("|".join(_SEEDS.values()))


class Step:
    def __init__(self, title: str = "") -> None:
        self.title = title
        self.script = ""
        self.in_header = bool(title)
        self.failed = False
        self.echoed: list[str] = []
        """The last test command that a tool printed before any test failed, if there is one."""
        self.seeds: dict[str, str] = {}
        self.output: deque[str] = deque(maxlen=_TAIL_LINES)
        self._header: list[str] = []
        self._header_size = 0
        self._env: dict[str, str] = {}

    def read_header(self, line: str) -> None:
        self._header_size += len(line) + 1
        if line != "##[endgroup]" and self._header_size < _MAX_HEADER:
            self._header.append(line)
            return
        self.in_header = False
        header = self._header
        shells = [n for n, text in enumerate(header) if text.startswith("shell: ")]
        if shells:
            self.script = "\n".join(header[: shells[-1]]).strip()
            header = header[shells[-1] :]
        name = ""
        for text in header[header.index("env:") + 1 :] if "env:" in header else ():
            if setting := _SETTING.fullmatch(text):
                name = setting[1]
                self._env[name] = setting[2] or ""
            elif name and not text.startswith("  "):
                self._env[name] += f"\n{text}"

    def read_seed(self, found: re.Match[str]) -> None:
        self.seeds.update((n, v) for n, v in zip(_SEEDS, found.groups(), strict=True) if v)

    @property
    def env(self) -> dict[str, str]:
        """The variables that mean the same on another machine."""
        env = dict(self._env)
        if "PYTHONPATH" in env:
            env["PYTHONPATH"] = WORKSPACE.sub(".", env["PYTHONPATH"])
        return {
            name: value
            for name, value in env.items()
            if not ("***" in value or CUT in value or RUNNER_PATH.search(value))
        }

    @property
    def python(self) -> str:
        cached = _TOOL_CACHE.search(self._env.get("pythonLocation", ""))
        asked = re.match(r"\d\.\d+", self._env.get("UV_PYTHON", ""))
        return asked[0] if asked else cached[1] if cached else ""

    def test_command(self, clean_runs: int, rootdir: str) -> str:
        """The command that failed, given how many test runs ended well before it."""
        written = find_test_commands(self.script, self.env)
        command = written[min(clean_runs, len(written) - 1)] if written else ""
        command = command or "".join(self.echoed)
        if not command or command.startswith("cd "):
            return command
        # The log does not show a step's working-directory, but pytest's rootdir gives it away.
        rootdir = rootdir.replace("\\", "/")
        workspace = WORKSPACE.match(rootdir)
        folder = rootdir[workspace.end() + 1 :] if workspace else ""
        if folder and not folder.startswith(".") and folder.partition("/")[0] not in command:
            return f"cd {shlex.quote(folder)} && {command}"
        return "" if " ../" in command else command
