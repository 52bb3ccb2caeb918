"""Finds the places in the repo that a check's output names."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

MAX_LINE = 1000
_NUMBER = r"(?:(?::|\(| at line )(\d{1,9}))?"
_PATH = re.compile(rf"""([^\s:'"`()\[\],]++){_NUMBER}""")
_SPACED_PATH = re.compile(
    rf"\s*+(?:--> |[Ww]ould reformat:? |Diff in |(?:---|\+\+\+) )?([^:\t]++){_NUMBER}"
)
_BELOW_A_HEADING = re.compile(r"\s++(\d{1,9}):\d++\s")
_QUOTED_CODE = re.compile(r"\s*+\d*+ ?\||\s*+\d++ [-+] |[-+](?![-+]{2} )")


@dataclass(frozen=True)
class Place:
    path: str
    line: int
    """0 where only the file is named."""
    row: int
    """The line of the output that names it."""


def places_in(output: str, files: Collection[str], directory: str) -> Iterator[Place]:
    """In the output's order. Its paths count from `directory`, the root, or some other folder."""
    by_name = defaultdict(list)
    for file in files:
        by_name[posixpath.basename(file)].append(file)

    def resolve(word: str) -> str:
        namesakes = by_name.get(posixpath.basename(word), ())
        for path in (posixpath.join(directory, word), word) if namesakes else ():
            if posixpath.normpath(path) in files:
                return posixpath.normpath(path)
        ending = [file for file in namesakes if file.endswith(f"/{posixpath.normpath(word)}")]
        return ending[0] if len(ending) == 1 else ""

    heading = ""
    for row, text in enumerate(line[:MAX_LINE] for line in output.split("\n")):
        if heading and (below := _BELOW_A_HEADING.match(text)):
            yield Place(heading, int(below[1]), row)
        elif not _QUOTED_CODE.match(text):
            for match in filter(None, (_SPACED_PATH.match(text), *_PATH.finditer(text))):
                if ("." in match[1] or match[2]) and (path := resolve(match[1].strip())):
                    heading = path
                    yield Place(path, int(match[2] or 0), row)
                    break
