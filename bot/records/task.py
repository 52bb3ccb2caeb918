"""What a run is asked to do. These types are stored in run records."""

from dataclasses import dataclass

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.sanitize import single_line


@dataclass(frozen=True, kw_only=True)
class Failure:
    test: str
    message: str
    details: str = ""


@dataclass(frozen=True, kw_only=True)
class Cause:
    """Failures that one bug is thought to explain."""

    fingerprint: str
    """The same for the same failure on any machine and any commit: 12 hex digits."""
    summary: str
    failures: tuple[Failure, ...]

    @property
    def tests(self) -> tuple[str, ...]:
        return tuple(failure.test for failure in self.failures)


@dataclass(frozen=True, kw_only=True)
class Issue:
    title: str
    text: str = ""
    """The report and its discussion."""
    url: str = ""

    @classmethod
    def from_text(cls, text: str) -> "Issue":
        text = text.strip()
        if not text:
            raise SelfdebugError("the issue is empty; say what goes wrong and what you expected")
        return cls(title=single_line(text.partition("\n")[0].lstrip("# "), 120), text=text)


@dataclass(frozen=True, kw_only=True)
class Change:
    """A change that its author made on purpose, such as the pull request whose CI is red."""

    title: str
    description: str = ""
    base: str = ""
    """The commit that the red tree differs from by this change alone."""
    paths: tuple[str, ...] = ()
    """Its files, if the red tree also holds a fix of ours, which may be taken apart."""
    is_update: bool = False
    """It moves dependencies to new versions, and the code is to follow them."""


@dataclass(frozen=True, kw_only=True)
class Green:
    """The last run in which the tests passed."""

    commit: str = ""
    versions: tuple[str, ...] = ()
    """The packages that it had, each as `name==version`."""


@dataclass(frozen=True, kw_only=True)
class RedStep:
    """The step in which a CI job failed, as its log shows it."""

    script: str
    """Or the action that it uses."""
    kind: str = ""
    """Of the trouble, such as `lint`; empty if only tests failed."""
    summary: str = ""
    details: str = ""


@dataclass(frozen=True, kw_only=True)
class Task:
    """With no field set: repair whatever fails."""

    tests: tuple[str, ...] = ()
    """Repair exactly these tests, by the ids of a local run."""
    flaky: bool = False
    """Those tests fail only now and then, so they are first made to fail."""
    reported: tuple[Failure, ...] = ()
    """What a CI log or report says failed; its ids may be spelled differently."""
    step: RedStep | None = None
    """With no test reported, this step is what is repaired."""
    watched: tuple[str, ...] = ()
    """Tests that are rerun even if they pass. They narrow nothing."""
    passed: tuple[str, ...] = ()
    """What CI's own report says passed on this tree, spelled likewise. It is not stored."""
    passed_first: int = 0
    """How many of those ran before the first failure."""
    seconds: float | None = None
    """How long CI's tests took, if its log says."""
    seeds: tuple[tuple[str, str], ...] = ()
    """The seeds that CI's log shows, by name."""
    versions: tuple[str, ...] = ()
    """The packages that the red run had, each as `name==version`, if its log says."""
    green: Green | None = None
    change: Change | None = None
    issue: Issue | None = None
    guidance: str = ""
    """What a maintainer asked for."""
    earlier_patch: str = ""
    """The diff that the guidance is about, when a patch is being revised."""
    precedents: tuple[str, ...] = ()
    """Similar fixes that were merged here, and what reviewers said of closed ones. Untrusted."""
