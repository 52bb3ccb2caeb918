"""What the guards are told, and what they answer."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Policy:
    protect: tuple[str, ...] = ()
    """Globs, in the manner of .gitignore, of more paths that no patch may change."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    allow_packages: tuple[str, ...] = ()
    """Patterns of the packages that a patch may add as dependencies."""
    reads_intent: bool = False
    """The programmer reads a pull request's description, so it can tell a slip from a purpose."""
    edit_tests: bool = False
    """Existing tests and their data may change, short of being deleted, skipped or emptied."""


@dataclass(frozen=True)
class Refusal:
    rule: str
    """The kind of fault, such as protected, syntax, gaming or secret."""
    message: str
    """One line for the programmer: what was refused, where, and why. It holds no secret."""
