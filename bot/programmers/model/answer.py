"""Reads a title, an explanation and the protocol's keywords out of what a model wrote."""

import re
from dataclasses import dataclass

MAX_TITLE = 100
MAX_EXPLANATION = 3000

_KEYWORD = re.compile(
    r"[-#*`> ]*+(?:(?i:(TITLE|DECLINED?|TEST[_ ]OUTDATED))[*`]*+:"
    r"|(DECLINED?|TEST_OUTDATED)[*`]*+(?::|$))(?:\*\*)?(.*)"
)
_HEADING = re.compile(r"(?i)^[#* ]*+explanation[*:]*+(?:\n+|(?<=[:*]) +)")


@dataclass(frozen=True, kw_only=True)
class Answer:
    title: str
    explanation: str
    declines: bool
    test_outdated: bool


def read_answer(prose: str, title: str = "") -> Answer:
    verbs, lines = set(), []
    for line in prose.split("\n"):
        verb, rest = _keyword(line)
        verbs.add(verb)
        if verb == "TITLE":
            title = title or rest.strip("* ")
        else:
            lines.append(rest)
    return Answer(
        title=_shortened(title.strip(), MAX_TITLE),
        explanation=_shortened(_HEADING.sub("", "\n".join(lines).strip()), MAX_EXPLANATION),
        declines=not verbs.isdisjoint(("DECLINE", "DECLINED")),
        test_outdated="TEST_OUTDATED" in verbs,
    )


def _keyword(line: str) -> tuple[str, str]:
    """The line's keyword, if it has one, and the rest of it."""
    found = _KEYWORD.match(line)
    if not found:
        return "", line
    return (found[1] or found[2]).upper().replace(" ", "_"), found[3].strip()


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1].rsplit(" ", 1)[0] + "…"
