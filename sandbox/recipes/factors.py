"""tox's factors: which lines and sections hold for an environment such as py312-django42."""

import re

MAX_NAMES = 256
_CONDITIONAL = re.compile(r"\s*+([\w!{},.-]{1,200}+):\s++(.*)")
_CHOICE = re.compile(r"\{([^{}]*+)\}")


def for_environment(value: str, name: str) -> str:
    """A setting's lines that hold for this environment, without their conditions."""
    factors = set(name.split("-"))
    lines = []
    for line in value.split("\n"):
        found = _CONDITIONAL.fullmatch(line)
        if not found or any(_holds(each, factors) for each in _alternatives(found[1])):
            lines.append(found[2] if found else line)
    return "\n".join(lines)


def names_section(title: str, name: str) -> bool:
    return title.startswith("testenv:") and name in _alternatives(title[len("testenv:") : 200])


def _holds(condition: str, factors: set[str]) -> bool:
    return all((f.lstrip("!") in factors) != f.startswith("!") for f in condition.split("-"))


def _alternatives(pattern: str) -> list[str]:
    """`py{39,310}-a,b` stands for py39-a, py310-a and b."""
    names = []
    for part in re.findall(r"(?:\{[^{}]*+\}|[^,{}])++", pattern.replace(" ", "")):
        spellings = [""]
        for place, piece in enumerate(_CHOICE.split(part)):
            choices = piece.split(",") if place % 2 else [piece]
            spellings = [start + choice for start in spellings for choice in choices][:MAX_NAMES]
        names += spellings
    return names
