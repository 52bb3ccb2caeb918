"""Run records as JSON, one file a run."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.records.run import FORMAT_VERSION, Outcome, Reason, RunRecord
from selfdebug.bot.sanitize import single_line
from selfdebug.bot.text import decode


@contextmanager
def writing(path: Path, remedy: str = "make room, or name another folder") -> Iterator[Path]:
    """Writes a file atomically: yields a draft, which takes the path's place at the end."""
    # One name, so that the next write reuses what a killed process left: it may be gigabytes.
    draft = path.with_name(f"{path.name}.tmp")
    try:
        # Records and samples quote private code.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise SelfdebugError(f"cannot write {path}: {error.strerror}; {remedy}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


MAX_RECORD_BYTES = 64 * 1024 * 1024


def new_record(repo: str) -> RunRecord:
    now = datetime.now(UTC)
    return RunRecord(id=f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}", started=now, repo=repo)


def failed_record(repo: str, error: SelfdebugError) -> RunRecord:
    """For an error that comes before there is anything to run."""
    message = single_line(str(error), 1000)
    return replace(
        new_record(repo),
        outcome=Outcome.ERROR,
        reason=Reason(error.reason),
        message=message,
        retryable=error.retryable,
    )


@cache
def _adapter() -> TypeAdapter[RunRecord]:
    return TypeAdapter(RunRecord)


def to_json(record: RunRecord) -> str:
    """ASCII only, so that it survives any terminal's encoding and holds no control character."""
    return json.dumps(_adapter().dump_python(record, mode="json"), indent=2)


def from_json(data: bytes, name: str) -> RunRecord:
    try:
        document = json.loads(decode(data))
    except (ValueError, RecursionError) as error:
        raise SelfdebugError(f"{name} is not valid JSON ({error}); restore or delete it") from error
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise SelfdebugError(f"{name} is not a run record: it has no format_version; remove it")
    if version > FORMAT_VERSION:
        raise SelfdebugError(f"{name} has the newer format {version}; upgrade selfdebug")
    try:
        return _adapter().validate_python(document)
    except ValidationError as invalid:
        error_at = invalid.errors()[0]
        place = ".".join(map(str, error_at["loc"])) or "rounds"
        raise SelfdebugError(
            f"{name} is damaged at {place} ({error_at['msg']}); restore or delete it"
        ) from invalid


def read_record(path: Path) -> RunRecord:
    try:
        if path.stat().st_size > MAX_RECORD_BYTES:
            raise SelfdebugError(f"{path} is larger than a run record's 64 MiB; remove it")
        return from_json(path.read_bytes(), str(path))
    except OSError as error:
        raise SelfdebugError(f"cannot read {path}: {error.strerror}; check the file") from error


class RunStore:
    def __init__(self, home: Path) -> None:
        self.folder = home / "runs"

    def path(self, run_id: str) -> Path:
        return self.folder / f"{run_id}.json"

    def save(self, record: RunRecord) -> None:
        with writing(self.path(record.id), "set SELFDEBUG_HOME to a writable folder") as draft:
            draft.write_text(to_json(record) + "\n", encoding="ascii")

    def holds(self, record: RunRecord) -> bool:
        """False if a save failed, so that the file lacks the run's patch."""
        try:
            return read_record(self.path(record.id)).tested_patch == record.tested_patch
        except SelfdebugError:
            return False

    def paths(self) -> Iterator[Path]:
        """Newest first."""
        files = self.folder.glob("*.json")
        return iter(sorted(files, key=lambda p: (p.name[:15], p.stat().st_mtime), reverse=True))

    def find(self, text: str) -> RunRecord:
        """The run whose id starts or ends with `text`."""
        found = [p for p in self.paths() if p.stem.startswith(text) or p.stem.endswith(text)]
        if len(found) != 1:
            problem = f"{len(found)} runs match" if found else "no run matches"
            raise SelfdebugError(f"{problem} {text!r}; `selfdebug runs` lists the ids")
        return read_record(found[0])
