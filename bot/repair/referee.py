"""Answers an agent's questions about a checkout that it is editing, as plain data."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from selfdebug.bot.diagnosis.history.regression import find_regression
from selfdebug.bot.diagnosis.reproduction import Reproduction
from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.programmers.model.prompt import Brief, build_opening
from selfdebug.bot.proof.affected import affected_tests, passed_tests, quickest_first
from selfdebug.bot.recorder import Observer, Recorder
from selfdebug.bot.records.run import Outcome, Reason, RunRecord
from selfdebug.bot.records.store import new_record
from selfdebug.bot.records.task import Cause, Task
from selfdebug.bot.redaction import redact
from selfdebug.bot.repair.verify import resolve, uncommitted_patch, verify_patch
from selfdebug.bot.repair.workspace import Workspace, locate
from selfdebug.bot.settings import Settings
from selfdebug.bot.snapshot import staged_working_tree

MOST_LISTED = 100
_SUSPECTS = 10


class Referee:
    """Keeps the last tree's workspace, so that several questions cost one run of its suite."""

    def __init__(
        self, path: Path, test: str | None, settings: Settings, observer: Observer
    ) -> None:
        self._path, self._test, self._settings, self._observer = path, test, settings, observer
        self._held = ExitStack()
        self._open: tuple[object, Workspace] | None = None
        self.secrets = settings.secrets

    def close(self) -> None:
        self._open = None
        self._held.close()

    def failures(self) -> dict[str, Any]:
        _, record = self._reproduce(self._workspace(at_head=False))
        causes = _listed([record.cause, *record.remaining] if record.cause else [])
        return {"causes": causes, "flaky": record.flaky[:MOST_LISTED]}

    def diagnose(self, test: str) -> dict[str, Any]:
        workspace = self._workspace(at_head=False)
        red, record = self._reproduce(workspace, Task(tests=(test,) if test else ()))
        if not record.cause:
            raise SelfdebugError(f"{test or 'no test'} {'does not fail' if test else 'fails'} here")
        with closing(red.warm):
            bug = find_regression(red, for_search=False)[0].bug
        brief = Brief(goal="fix", bug=bug, context_tokens=workspace.config.context_tokens)
        mask = partial(redact, secrets=self.secrets)
        return {
            "tests": record.cause.tests[:MOST_LISTED],
            "suspects": [
                {"path": one.path, "line": one.first_line, "name": mask(one.name)}
                for one in bug.suspects[:_SUSPECTS]
            ],
            "report": build_opening(brief, room=None, is_small=False, redact=mask)[1],
        }

    def affected_tests(self, paths: Sequence[str]) -> dict[str, Any]:
        root, config = locate(self._path)
        red, _ = self._reproduce(self._workspace(at_head=True))
        if unknown := sorted(set(paths) - red.bug.tree.paths):
            raise SelfdebugError(
                f"{unknown[0]!r} is not committed; give paths from the repo's root"
            )
        changes = dict.fromkeys(paths) or uncommitted_patch(root, "HEAD", config).changes
        tests = affected_tests(changes, red.bug, red.baseline) if changes else []
        if tests is None:
            tests = quickest_first(passed_tests(red.baseline), changes, red.bug)
        listed = [redact(test, self.secrets) for test in tests[:MOST_LISTED]]
        return {"tests": listed, "total": len(tests)}

    def verify(self) -> dict[str, Any]:
        root, workspace = locate(self._path)[0], self._workspace(at_head=True)
        record = verify_patch(workspace, uncommitted_patch(root, "HEAD", workspace.config))
        if record.outcome is Outcome.ERROR or record.reason is Reason.CANCELLED:
            self.close()
            raise SelfdebugError(record.message)
        keys = ("id", "outcome", "reason", "message", "details", "doubts", "caveats")
        said = {key: getattr(record, key) for key in keys}
        if not record.proof:
            return said | {"proof": None}
        return said | {"proof": asdict(record.proof), "remaining": _listed(record.remaining)}

    def _workspace(self, *, at_head: bool) -> Workspace:
        root, config = locate(self._path)
        config = config.overridden(test=self._test)
        head = resolve(root, "HEAD")
        with staged_working_tree(root) as git:
            tree = git.text("rev-parse", f"{head}^{{tree}}") if at_head else git.text("write-tree")
        key = head, tree, config
        if not self._open or self._open[0] != key:
            self.close()
            commit = head if at_head else ""
            workspace = Workspace(root, config, self._settings, self._observer, commit=commit)
            self._open = key, self._held.enter_context(workspace)
        self.secrets = self._open[1].secrets
        return self._open[1]

    def _reproduce(
        self, workspace: Workspace, task: Task | None = None
    ) -> tuple[Reproduction, RunRecord]:
        budget = workspace.config.budget
        recorder = Recorder(new_record(""), None, budget, self._observer, self.secrets)
        try:
            return workspace.reproduce(task or Task(), recorder), recorder.record
        except BaseException:
            self.close()  # It may be half built.
            raise


def _listed(causes: Sequence[Cause]) -> list[dict[str, Any]]:
    return [{"summary": c.summary, "tests": c.tests[:MOST_LISTED]} for c in causes[:MOST_LISTED]]
