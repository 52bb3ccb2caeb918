"""Chooses the values of local variables for a prompt."""

from selfdebug.bot.evidence.case import Case
from selfdebug.bot.evidence.excerpts import printable
from selfdebug.bot.evidence.sources import Sources
from selfdebug.bot.evidence.textsearch import IDENTIFIER
from selfdebug.bot.evidence.tokens import clip_and_fence, estimate_tokens
from selfdebug.sandbox.results import Frame

_FENCE_TOKENS = 4
_NEARBY_LINES = 5


def frames_with_values(case: Case) -> list[Frame]:
    """Of the failure that the prompt describes first."""
    frames = case.failures[0][0].frames if case.failures else ()
    return [frame for frame in frames if frame.values]


def local_values(case: Case, sources: Sources, tokens: int) -> str:
    """First those that a failing line or the lines just above it use, innermost frame first."""
    frames = frames_with_values(case)
    wanted = []
    for number, frame in enumerate(frames):
        above = (sources.line(frame.path, frame.line - back) for back in range(_NEARBY_LINES))
        used = [set(IDENTIFIER.findall(line)) for line in above]
        for name, value in frame.values:
            distance = next((n for n, names in enumerate(used) if name in names), _NEARBY_LINES)
            wanted.append((distance, -number, f"    {name} = {printable(value)}"))
    shown: dict[int, list[str]] = {}
    room = tokens - _FENCE_TOKENS
    for _, key, line in sorted(wanted, key=lambda each: each[:2]):
        frame = frames[-key]
        heading = [] if -key in shown else [f"{frame.path}:{frame.line} in {frame.function}"]
        if (cost := estimate_tokens("\n".join([*heading, line, ""]))) <= room:
            shown.setdefault(-key, heading).append(line)
            room -= cost
    text = "\n".join(line for number in sorted(shown) for line in shown[number])
    return text and clip_and_fence(text, tokens)
