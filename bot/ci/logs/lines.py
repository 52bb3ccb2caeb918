"""Bytes to the lines that the job printed, in constant memory."""

import codecs
import re
from collections.abc import Iterable, Iterator

from selfdebug.sandbox.encoding import log_encoding

MAX_LINE = 4000
CUT = " […] "

_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]?[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\([AB0])?"
)
# The gh command spells the escape character out.
_CARET_ESCAPE = re.compile(r"\^\[\[[0-9;?]{0,64}[A-Za-z]")
_RETURNS = re.compile(r"\r{1,3}\n|\r")
_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?Z"
_GH_COLUMNS = re.compile(rf"\n[^\t\n]*+\t[^\t\n]*+\t(?={_TIME})")
_TWO_COLUMNS = re.compile(r"\n[^\t\n]*+\t[^\t\n]*+\t")
# A time from GitHub or Jenkins, then a label from `docker build`, `docker compose` or CodeQL.
_PREFIX = re.compile(
    rf"\n(?:{_TIME} ?|\[{_TIME}\] )?(?:#\d+ \d+\.\d+ |[a-z][\w-]{{0,60}}+(?<=[-_]\d) ++\| "
    r"|(?:\[[\d :-]{19}\] \[[a-z-]{1,20}\] ){1,3})?",
    re.ASCII,
)


def encoding_of(head: bytes, *, whole: bool) -> str:
    """Judged by the start alone, so that the rest can be streamed."""
    # Half a character at the end would rule out its encoding. None goes on past such a byte.
    cuts = (end for end in range(len(head) // 4 * 4, 0, -4) if head[end - 1] < ord("0"))
    return log_encoding(head if whole else head[: next(cuts, len(head))])


def decoded(chunks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """Text without BOMs or NULs, which also makes most UTF-16 that lacks a BOM readable."""
    for text in codecs.iterdecode(chunks, encoding, "replace"):
        yield text.replace("\ufeff", "").replace("\0", "")


def without_escapes(text: str) -> str:
    return _CARET_ESCAPE.sub("", _ESCAPE.sub("", text))


def clean_lines(texts: Iterable[str]) -> Iterator[str]:
    """Lines without trailing space, colours or CI's prefixes. Long ones lose their middle."""
    has_columns = False
    for block in _whole_lines(texts):
        # Whole blocks are cleaned at once, which is several times faster than line by line.
        text = "\n" + without_escapes(block).replace("\N{NO-BREAK SPACE}", " ")
        has_columns = has_columns or bool(_GH_COLUMNS.search(text, 0, MAX_LINE))
        if has_columns:
            text = _TWO_COLUMNS.sub("\n", text)
        if "\r" in text:
            text = _RETURNS.sub("\n", text)
        lines = list(map(str.rstrip, _PREFIX.sub("\n", text).split("\n")[1:-1]))
        yield from (shortened(line, MAX_LINE) for line in lines) if _any_long(lines) else lines


def _any_long(lines: list[str]) -> bool:
    return max(map(len, lines), default=0) > MAX_LINE


def _whole_lines(texts: Iterable[str]) -> Iterator[str]:
    rest = ""
    for text in texts:
        text = rest + text
        # Returns at the very end may be the first half of a CRLF.
        end = max(text.rfind("\n"), text.rstrip("\r").rfind("\r")) + 1
        if end:
            yield text[:end]
        rest = shortened(text[end:], 4 * MAX_LINE)
    if rest:
        yield rest + "\n"


def shortened(line: str, limit: int) -> str:
    """Cuts the middle, as a line that wraps other errors ends with their cause."""
    if len(line) <= limit:
        return line
    return line[: limit * 3 // 4 - len(CUT)] + CUT + line[-(limit // 4) :]
