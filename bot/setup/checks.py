"""What one check of the set-up says."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from selfdebug.bot.errors import SelfdebugError
from selfdebug.sandbox.contract import SandboxError


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    """Something is optional and missing, or could not be checked."""
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    status: Status
    detail: str
    remedy: str = ""
    parts: tuple["Part", ...] = ()
    gaps: tuple[str, ...] = ()


@dataclass(frozen=True)
class Part:
    """One line of a recipe."""

    key: str
    value: str
    origin: str


def ok(detail: str) -> Finding:
    return Finding(Status.OK, detail)


def warning(detail: str, remedy: str) -> Finding:
    return Finding(Status.WARNING, detail, remedy)


def problem(detail: str, remedy: str) -> Finding:
    return Finding(Status.PROBLEM, detail, remedy)


def from_fault(error: Exception, status: Status = Status.PROBLEM) -> Finding:
    if not isinstance(error, SelfdebugError | SandboxError):
        return Finding(status, f"the check itself failed ({error!r})", "please report it")
    cause, _, remedy = str(error).removesuffix(".").rpartition("; ")
    return Finding(status, cause, remedy) if cause else Finding(status, remedy, "mend that")


def attempt(check: Callable[[], Finding]) -> Finding:
    """Whatever stops a check is its finding, so that the others still run."""
    try:
        return check()
    except Exception as error:
        return from_fault(error)
