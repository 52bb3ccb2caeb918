"""What a package's own metadata says about one release. It is untrusted text."""

import re
from email.parser import Parser

from packaging.version import Version

from selfdebug.bot.inert import single_line
from selfdebug.bot.repair.drift.installed import parse_versions
from selfdebug.sandbox.files import read_small
from selfdebug.sandbox.toolchain.packages import Distribution

MOST_LINES = 40
MOST_CHARACTERS = 1500
_HEADING = re.compile(r"(?i)[#*=\[ ]{0,12}+(?:[a-z][\w-]{0,40}+ \[?){0,3}v?(\d+(?:\.\d+){1,4}\w*)")
_CHANGELOG = re.compile(r"(?i)change|release|history|news|what's new")


def release_notes(distribution: Distribution, release: Version) -> str:
    text = read_small(distribution.path / "METADATA").decode(errors="replace")
    metadata = Parser().parsestr(text, headersonly=True)
    lines = str(metadata.get_payload() or metadata.get("Description", "")).splitlines()
    links = (str(link) for link in metadata.get_all("Project-URL", []))
    link = next((link for link in links if _CHANGELOG.search(link.partition(",")[0])), "")
    parts = (_section(lines, release)[:MOST_CHARACTERS], single_line(link, 200))
    return "\n\n".join(filter(None, parts))


def _section(lines: list[str], release: Version) -> str:
    headings = {n: version for n, line in enumerate(lines) if (version := _heading(line))}
    start = next((n for n, version in headings.items() if version == release), None)
    if start is None:
        return ""
    end = next((n for n in headings if n > start and headings[n] != release), len(lines))
    return "\n".join(lines[start : min(end, start + MOST_LINES)]).strip()


def _heading(line: str) -> Version | None:
    found = _HEADING.match(line) if len(line) < 80 and not line.startswith("* ") else None
    return parse_versions([f"x=={found[1]}"]).get("x") if found else None
