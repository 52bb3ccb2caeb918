"""Reads a CI log, a JUnit report, or a zip or gzip of those, and says what failed."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath
from tempfile import SpooledTemporaryFile, TemporaryFile
from typing import IO, BinaryIO

from selfdebug.bot.ci.junit import read_junit
from selfdebug.bot.ci.logs.findings import Report, Tally, Trouble, one_line, summarize
from selfdebug.bot.ci.logs.lines import clean_lines, decoded, encoding_of
from selfdebug.bot.ci.logs.reader import read_log
from selfdebug.bot.errors import SelfdebugError

# The members of a zip file, and one report for all of them.

MAX_MEMBERS = 10_000
_MAX_INDEX_BYTES = 8_000_000
_JOB_LOG = re.compile(r"-?\d+_[^/]*\.txt")
_STEP_LOG = re.compile(r"[^/]+/(?:\d+_[^/]*|system)\.txt")
# zipfile cannot bound what the other methods unpack in one read.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class _IndexGuard(io.BufferedReader):
    """zipfile reads the whole index at once, then builds an object for each entry."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _MAX_INDEX_BYTES:
            raise zipfile.BadZipFile("its index is too large")
        return super().read(size)


def _members(chunks: Iterable[bytes], name: str, limit: int) -> Iterator[tuple[str, IO[bytes]]]:
    with TemporaryFile() as copy:
        copy.writelines(chunks)
        copy.flush()
        with (
            _IndexGuard(io.FileIO(copy.fileno(), closefd=False)) as guarded,
            zipfile.ZipFile(guarded) as archive,
        ):
            for entry in _worth_reading(archive.infolist(), name, limit):
                with archive.open(entry) as member:
                    yield entry.filename, member


def _worth_reading(entries: list[zipfile.ZipInfo], name: str, limit: int) -> list[zipfile.ZipInfo]:
    entries = [e for e in entries if not (e.is_dir() or e.filename.startswith("__MACOSX/"))]
    if any(_JOB_LOG.fullmatch(entry.filename) for entry in entries):
        # A run's logs hold each job whole, and again step by step.
        entries = [entry for entry in entries if not _STEP_LOG.fullmatch(entry.filename)]
    if len(entries) > MAX_MEMBERS or sum(entry.file_size for entry in entries) > limit:
        raise SelfdebugError(
            f"{name} unpacks to more than {limit // 10**6} MB or {MAX_MEMBERS:,} files; "
            "give only the failed job's log or report."
        )
    if any(entry.flag_bits & 1 or entry.compress_type not in _METHODS for entry in entries):
        raise SelfdebugError(
            f"{name} is encrypted or packed in an unusual way; unpack it and give the file inside."
        )
    return entries


def combine(reports: Iterable[Report]) -> Report | None:
    """Every failure, with the step and the trouble of the report that explains most."""
    tally = Tally()
    main: Report | None = None
    passed: dict[str, None] = {}
    for report in reports:
        passed.update(dict.fromkeys(report.passed))
        for failure in report.failures:
            tally.fail(failure.test, failure.message, failure.details)
        for test in report.flaky:
            tally.retried(test)
        if main is None or _weight(report) > _weight(main):
            main = report
    failures = tuple(tally.failures.values())
    if main and passed:
        in_order = dict.fromkeys(main.passed) | passed
        main = replace(main, passed=tuple(t for t in in_order if t not in tally.failures))
    if main is None or (failures, tally.flaky) == (main.failures, main.flaky):
        return main
    summary = summarize(failures, tally.flaky, main.trouble_summary)
    return replace(main, failures=failures, flaky=tally.flaky, summary=summary)


def _weight(report: Report) -> tuple[bool, ...]:
    # A matrix cancels its other jobs when one fails.
    is_cause = report.trouble not in (None, Trouble.CANCELLED)
    return (
        bool(report.failures),
        bool(report.failures) and report.trouble is not Trouble.CANCELLED,
        bool(report.failures and report.test_command),
        is_cause and not report.failures,
        report.trouble is not None and not report.failures,
    )


# Telling the kind of a file from its content.

MAX_BYTES = 500 * 10**6
"""The most that is read of a log, or of an archive once unpacked."""
MAX_XML_BYTES = 50 * 10**6
_MAX_NESTING = 3
_CHUNK = 1 << 16

_XML_ROOT = re.compile(r"\s*+(?:(?:<\?[^>]*+>|<!--.*?-->)\s*+)*+<(?:!DOCTYPE\s++)?([\w:.-]*)", re.S)
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_LOG_SUFFIXES = ("", ".txt", ".log", ".out", ".tap", ".gz")
_DAMAGE = (
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    UnicodeError,
)


class _OtherKind(SelfdebugError):
    """The file is neither a log nor a report, which is no error in an archive's member."""


class _TooLarge(SelfdebugError):
    def __init__(self, name: str, limit: int) -> None:
        super().__init__(
            f"{name} is over the limit of {limit // 10**6} MB; "
            "give only the failed step's log, or make the tests print less."
        )


def read_report(path: Path) -> Report:
    try:
        stream = path.open("rb")
    except OSError as error:
        raise SelfdebugError(
            f"Cannot read {path}: {error.strerror}; give the path of a log or a JUnit report."
        ) from error
    with stream:
        return read_stream(stream, str(path))


def read_stream(stream: BinaryIO, name: str) -> Report:
    """Reads from the stream's position on. `name` is for messages: the content tells the kind."""
    try:
        if _known_size(stream) > MAX_BYTES:
            raise _TooLarge(name, MAX_BYTES)
        return _Input().read(stream, name, depth=0)
    except _DAMAGE as error:
        raise SelfdebugError(
            f"{name} is a damaged archive ({one_line(str(error))}); download it again."
        ) from error
    except OSError as error:
        raise SelfdebugError(f"Cannot read {name}: {error}; fetch it again.") from error


def _known_size(stream: BinaryIO) -> int:
    if isinstance(stream, gzip.GzipFile | zipfile.ZipExtFile) or not stream.seekable():
        return 0
    start = stream.tell()
    size = stream.seek(0, io.SEEK_END) - start
    stream.seek(start)
    return size


def _spooled(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Copying is far quicker than parsing, so input of unknown size meets the limit early."""
    with SpooledTemporaryFile(16 * _CHUNK) as copy:
        for chunk in chunks:
            copy.write(chunk)
        copy.seek(0)
        while chunk := copy.read(_CHUNK):
            yield chunk


class _Chunks(io.RawIOBase):
    """Lets gzip read a stream whose start has already been looked at."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._current = io.BytesIO()

    def read(self, size: int = -1, /) -> bytes:
        if data := self._current.read(size):
            return data
        self._current = io.BytesIO(next(self._chunks, b""))
        return self._current.read(size)


class _Input:
    """Counts the bytes read at each depth of packing, across all members."""

    def __init__(self) -> None:
        self._spent = [0] * (_MAX_NESTING + 1)

    def read(
        self, stream: IO[bytes] | gzip.GzipFile, name: str, depth: int, *, logs: bool = True
    ) -> Report:
        rest = self._chunks(stream, name, depth)
        if isinstance(stream, gzip.GzipFile) or not (depth or stream.seekable()):
            rest = _spooled(rest)
        head = b""
        while len(head) < _CHUNK and (chunk := next(rest, b"")):
            head += chunk
        chunks = chain([head], rest)
        is_zip = head.startswith((b"PK\3\4", b"PK\5\6"))
        if not (is_zip or head.startswith(b"\x1f\x8b")):
            return _read_text(head, chunks, name, logs=logs)
        if depth == _MAX_NESTING:
            raise SelfdebugError(
                f"{name} is packed more than {_MAX_NESTING} deep; unpack it first."
            )
        if not logs:
            raise _OtherKind(name)
        if is_zip:
            return self._read_zip(chunks, name, depth + 1)
        with gzip.GzipFile(fileobj=_Chunks(chunks), mode="rb") as unpacked:
            return self.read(unpacked, name, depth + 1)

    def _chunks(self, stream: IO[bytes] | gzip.GzipFile, name: str, depth: int) -> Iterator[bytes]:
        while chunk := stream.read(_CHUNK):
            self._spent[depth] += len(chunk)
            if self._spent[depth] > MAX_BYTES:
                raise _TooLarge(name, MAX_BYTES)
            yield chunk

    def _read_zip(self, chunks: Iterator[bytes], name: str, depth: int) -> Report:
        errors: list[SelfdebugError] = []
        report = combine(self._member_reports(chunks, name, depth, errors))
        if errors and not (report and (report.failures or report.trouble)):
            raise errors[0]
        if report is None:
            raise _OtherKind(
                f"{name} holds no CI log or JUnit report; give a run's logs or its test results."
            )
        unread = f"; {len(errors)} of its files could not be read" if errors else ""
        return replace(report, summary=report.summary + unread)

    def _member_reports(
        self, chunks: Iterator[bytes], name: str, depth: int, errors: list[SelfdebugError]
    ) -> Iterator[Report]:
        for path, member in _members(chunks, name, MAX_BYTES):
            logs = PurePosixPath(path).suffix.lower() in (*_LOG_SUFFIXES, ".zip")
            try:
                report = self.read(member, f"{one_line(path)} in {name}", depth, logs=logs)
            except _OtherKind:
                continue
            except _TooLarge:
                raise
            except SelfdebugError as error:
                errors.append(SelfdebugError(str(error)))
                continue
            if not (report.is_any_text and logs):
                yield report


def _read_text(head: bytes, chunks: Iterator[bytes], name: str, *, logs: bool) -> Report:
    encoding = encoding_of(head, whole=len(head) < _CHUNK)
    start = "".join(decoded([head], encoding))
    remedy = "give a CI log or a JUnit report"
    if not start.strip() and len(head) < _CHUNK:
        raise _OtherKind(f"{name} is empty; {remedy}.")
    if len(_CONTROL.findall(start)) > len(start) / 20:
        raise _OtherKind(f"{name} is not text, zip or gzip; {remedy}.")
    opening = _XML_ROOT.match(start)
    root = opening[1].rpartition(":")[2] if opening else ""
    is_declared = start.lstrip().startswith("<?xml")
    if root in ("testsuites", "testsuite", "testcase", "testrun") or (is_declared and not root):
        return read_junit(_whole(chunks, name), name, encoding)
    if is_declared or root.lower() in ("html", "error"):
        raise _OtherKind(f"{name} is a <{root[:40]}> document, not a JUnit report; {remedy}.")
    if not logs:
        raise _OtherKind(name)
    return read_log(clean_lines(decoded(chunks, encoding)))


def _whole(chunks: Iterator[bytes], name: str) -> bytes:
    data = io.BytesIO()
    for chunk in chunks:
        data.write(chunk)
        if data.tell() > MAX_XML_BYTES:
            raise _TooLarge(name, MAX_XML_BYTES)
    return data.getvalue()
