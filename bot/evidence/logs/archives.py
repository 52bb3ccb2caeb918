"""The members of a zip file, and one report for all of them."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.evidence.logs.findings import Report, Tally, Trouble, summarize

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


def members(chunks: Iterable[bytes], name: str, limit: int) -> Iterator[tuple[str, IO[bytes]]]:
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
    chief: Report | None = None
    passed: dict[str, None] = {}
    for report in reports:
        passed.update(dict.fromkeys(report.passed))
        for failure in report.failures:
            tally.fail(failure.test, failure.message, failure.details)
        for test in report.flaky:
            tally.retried(test)
        if chief is None or _weight(report) > _weight(chief):
            chief = report
    failures = tuple(tally.failures.values())
    if chief and passed:
        in_order = dict.fromkeys(chief.passed) | passed
        chief = replace(chief, passed=tuple(t for t in in_order if t not in tally.failures))
    if chief is None or (failures, tally.flaky) == (chief.failures, chief.flaky):
        return chief
    # The trouble's sentence ends the summary, but for the count of flaky tests.
    sentence = chief.summary.removeprefix(summarize(chief.failures, ()) + "; ")
    sentence = re.sub(r"; [\d,]+ tests? passed only on a rerun$", "", sentence)
    summary = summarize(failures, tally.flaky, sentence if chief.trouble else "")
    return replace(chief, failures=failures, flaky=tally.flaky, summary=summary)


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
