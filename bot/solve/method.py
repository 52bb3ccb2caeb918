"""How problems are solved. The defaults are PyCapsule's."""

from dataclasses import dataclass
from enum import StrEnum

SECONDS = 10
"""For loading the code and all of its tests together."""


class Module(StrEnum):
    PROMPT_INFERENCE = "prompt-inference"
    SIGNATURE_CONVERSION = "signature-conversion"
    EXAMPLE_CALL_REMOVAL = "example-call-removal"
    REQUIREMENTS = "requirements"
    ERROR_HANDLING = "error-handling"


@dataclass(frozen=True, kw_only=True)
class Method:
    rounds: int = 6
    fresh_start_after: int | None = None
    without: tuple[Module, ...] = ()
    hold_out: bool = False
    """Only a problem's public tests run before its last attempt is made."""
    timeout: float = SECONDS
    reply_tokens: int = 2048
    temperature: float = 0.2
