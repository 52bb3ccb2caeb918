"""Writes a proven patch into the user's files, if they are still the ones that were tested."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.git import Git, GitError
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.snapshot import staged_working_tree

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class WorkingTree:
    """A checkout as it was when a run began."""

    root: Path
    home: Path
    """selfdebug's data folder, which changes during a run and may lie inside the checkout."""
    branch: str
    files: dict[str, str]
    """Each path's mode and hash."""

    @classmethod
    def read(cls, root: Path, home: Path) -> "WorkingTree":
        tracked = {root / path for path in Git(root).entries("ls-files", "-z")}
        files = {
            str(path.relative_to(root)): entry
            for path, entry in _files(root).items()
            if path in tracked or not _is_output(path, home if root in home.parents else None)
        }
        return cls(root, home, _branch(root), files)

    def apply(self, patch: str) -> None:
        now = self.read(self.root, self.home)
        if now.branch != self.branch:
            raise _refusal(f"the checkout went from {self.branch} to {now.branch} during the run")
        if changed := sorted({path for path, _ in now.files.items() ^ self.files.items()}):
            more = len(changed) - _NAMES_SHOWN
            names = ", ".join(changed[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
            raise _refusal(f"{names} changed during the run")
        apply_patch(self.root, patch)


def apply_to_clone(root: Path, record: RunRecord) -> None:
    """For a patch that was tested in another clone, where no untracked file took part."""
    with staged_working_tree(root, untracked=False) as git, suppress(GitError):
        git.run("apply", "--cached", "--whitespace=nowarn", "-", stdin=record.patch.encode())
        if record.proof and git.text("write-tree") == record.proof.tree:
            return apply_patch(root, record.patch)
    raise SelfdebugError(
        f"the files in {root} are not those that CI tested (for a pull request, its merge with "
        "the base), so none was patched; check those out and run it again"
    )


def apply_patch(root: Path, patch: str) -> None:
    """Change the user's files, all or none, and leave the index alone."""
    git = Git(root, config=(("apply.ignoreWhitespace", "no"),))
    try:
        git.run("apply", "--whitespace=nowarn", "-", stdin=patch.encode())
    except GitError as error:
        raise SelfdebugError(f"no file was patched ({error}); run it again") from error


def _refusal(cause: str) -> SelfdebugError:
    return SelfdebugError(f"{single_line(cause)}, so the patch was not applied; run it again")


def _branch(root: Path) -> str:
    return Git(root).maybe("symbolic-ref", "--quiet", "--short", "HEAD") or "a detached HEAD"


def _files(root: Path) -> dict[Path, str]:
    with staged_working_tree(root) as git:
        files = {root / path: entry for path, entry in git.index().items()}
    for path, entry in list(files.items()):
        if entry.startswith("160000") and (path / ".git").exists():
            files |= _files(path)
    return files


def _is_output(path: Path, home: Path | None) -> bool:
    """Whether an untracked file is this run's data, or a log of it such as `tee` writes."""
    with suppress(OSError):
        if any(os.path.samestat(path.lstat(), os.fstat(stream)) for stream in (1, 2)):
            return True
    return path.suffix in (".log", ".out") or home in path.parents
