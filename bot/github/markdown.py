"""Puts untrusted text on GitHub as text.

Markdown's own syntax is disarmed with backslashes. GitHub finds mentions, references and bare
links after rendering, where an escape is gone, so those are split by a zero-width space.
"""

import re
from collections.abc import Iterable, Iterator

MAX_BODY = 65_536
MAX_TEXT = 45_000
"""What a body may hold besides its marker."""
MAX_TITLE = 250
GAP = "\u200b"
_LEFT_OUT = "_Some of this was too long for GitHub. The run record has all of it._"

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_LINE_BREAK = re.compile("\r\n?|[\x0b\x0c\x1c-\x1e\x85\u2028\u2029]")
# Controls, lone surrogates, and the marks that reorder what a reader sees.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_REFERENCE = re.compile(
    r"@(?=[\w.-])|#(?=\d)|gh-(?=\d)|:(?=//)|www(?=\.)|/(?=(?:issues|pull|discussions)/\d)"
    r"|/(?=selfdebug(?![\w./-]))|^[ \t]*/(?=selfdebug)",
    re.IGNORECASE | re.MULTILINE,
)
# A squash merge turns a PR's body into a commit message, where code is no shelter.
_DIRECTIVE = re.compile(
    r"(?:clo(?=s)|fi(?=x)|resol(?=v))"
    r"(?=.(?:e[sd]?)?:?\s{0,20}(?:[\w./-]{0,200}#\d|gh-\d|https?://))"
    r"|\[(?=(?:skip[ -]|no[ -]ci|ci[ -]skip|actions[ -]skip))|\*\*\*(?=no_ci)"
    r"|^[ \t]{0,20}(?:[a-z-]{1,40}-by|skip-checks|selfdebug-[a-z]{1,20})(?=[ \t]{0,20}:)"
    r"|<!(?=--\s{0,20}selfdebug)|^/(?=selfdebug)",
    re.IGNORECASE | re.MULTILINE,
)
_TRAILER = re.compile(r"^\w+(?:-\w+)+(?=[ \t]*:)|^-(?=--)", re.MULTILINE)
_SYNTAX = re.compile(r"[\\`*\[\]<|~$]|&(?=[#\w])|(?<![^\W_])_|_(?![^\W_])")
_URL = re.compile(r"(https?://[^\s`<>]*[^\s`<>.,;:!?)\]'\"])", re.IGNORECASE)
_BACKTICKS = re.compile(r"`+")
# GitHub's parser miscounts longer runs, which would end a code span or a fence early.
_TOO_MANY_BACKTICKS = re.compile(r"`{32}(?=`)")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})[\w+-]*\s*")
_LIST_ITEM = re.compile(r"(?:[-*+]|([0-9]{1,3})[.)]) +(?=\S)")


def inline(text: str, limit: int = 500) -> str:
    """One line, in which the author's inline code is still code."""
    return _line(_flat(text, limit), in_table=False)


def cell(text: str, limit: int = 300) -> str:
    """As `inline`, for a table."""
    return _line(_flat(text, limit), in_table=True)


def code(text: str, limit: int = 200, *, in_table: bool = False) -> str:
    text = _split(_DIRECTIVE, _flat(text, limit)) or GAP
    if in_table:
        text = text.replace("\\|", f"\\{GAP}|").replace("|", "\\|")
    ticks = "`" * (_longest_run(text) + 1)
    pad = " " if "`" in text else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def prose(text: str, limit: int = 4000) -> str:
    """Paragraphs, flat lists, inline code and fenced code are kept; all else is literal."""
    rendered = []
    lines = iter(_clean(text, limit).split("\n"))
    for line in lines:
        if opening := _FENCE.fullmatch(line):
            rendered += ["", block("\n".join(_until_fence(lines, opening[1])), limit=limit), ""]
            continue
        line = line.strip()
        item = _LIST_ITEM.match(line)
        bullet = "" if not item else f"{item[1]}. " if item[1] else "- "
        rendered.append(bullet + _line(line[item.end() if item else 0 :], in_table=False))
    return "\n".join(rendered).strip("\n")


def block(text: str, language: str = "text", limit: int = 4000) -> str:
    """A fenced block. `language` must be ours, since some languages draw pictures."""
    return exact_block(_split(_DIRECTIVE, _clean(text, limit)).strip("\n"), language)


def exact_block(text: str, language: str) -> str:
    """A fenced block to be copied, such as a patch. Only for comments, and only if `is_exact`."""
    fence = "`" * max(3, _longest_run(text) + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def is_exact(text: str) -> bool:
    """Whether a page can show this text, and give it back, with no character changed."""
    return not _UNSHOWABLE.search(text) and not _TOO_MANY_BACKTICKS.search(text)


def details(summary: str, *blocks: str) -> str:
    """`summary` is our own text: Markdown's escapes do not work inside its tag."""
    opening = f"<details><summary>{summary}</summary>"
    return "\n\n".join([opening, *filter(None, blocks), "</details>"])


def mention(login: str) -> str:
    """A last paragraph that notifies one person. Empty for anything but a login."""
    return f"\n\ncc @{login}" if re.fullmatch(r"\w[\w-]{0,38}", login, re.ASCII) else ""


def table(*rows: tuple[str, ...]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def plain(text: str, limit: int = 4000) -> str:
    """For a commit message, which is not Markdown but can mention, close and skip CI."""
    return _split(_TRAILER, _split(_REFERENCE, _split(_DIRECTIVE, _clean(text, limit)))).strip()


def title(text: str, limit: int = 150) -> str:
    return plain(_flat(text, limit))


def fit(blocks: Iterable[str], room: int = MAX_TEXT) -> str:
    """Joins blocks. If they are too long, the largest go whole, so no fence is left open."""
    kept = [text for text in blocks if text]
    if length("\n\n".join(kept)) > room:
        while kept and length("\n\n".join([*kept, _LEFT_OUT])) > room:
            kept.remove(max(kept, key=length))
        kept.append(_LEFT_OUT)
    return "\n\n".join(kept)


def length(text: str) -> int:
    """In UTF-16 units, which is never less than GitHub's count of characters."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _clean(text: str, limit: int) -> str:
    text = _COLOUR.sub("", text[: limit * 4])
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return _UNSHOWABLE.sub("\ufffd", _LINE_BREAK.sub("\n", _split(_TOO_MANY_BACKTICKS, text)))


def _flat(text: str, limit: int) -> str:
    return re.sub(r"[\n\t]+", " ", _clean(text, limit)).strip()


def _split(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(rf"\g<0>{GAP}", text)


def _longest_run(text: str) -> int:
    return max(map(len, _BACKTICKS.findall(text)), default=0)


def _until_fence(lines: Iterator[str], fence: str) -> Iterator[str]:
    for line in lines:
        if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
            return
        yield line


def _line(text: str, *, in_table: bool) -> str:
    rendered = ""
    for piece, is_code in _pieces(text):
        if is_code:
            # Backticks that touch would read as one longer run.
            rendered += GAP if rendered.endswith("`") else ""
            rendered += code(piece, len(piece) + 1, in_table=in_table)
        else:
            rendered += _SYNTAX.sub(r"\\\g<0>", _split(_REFERENCE, _split(_DIRECTIVE, piece)))
    # What would begin a heading, a quote, a rule, a list or a table.
    return re.sub(r"^[0-9]+(?=[.)](?:\s|$))|^(?=[-+=#>:])", r"\g<0>\\", rendered)


def _pieces(text: str) -> Iterator[tuple[str, bool]]:
    """Stretches of a line, and whether each is code. A URL is code: readable, but no link."""
    runs = list(_BACKTICKS.finditer(text))
    closers: dict[int, re.Match[str]] = {}
    following: dict[str, re.Match[str]] = {}
    for run in reversed(runs):
        if run[0] in following:
            closers[run.start()] = following[run[0]]
        following[run[0]] = run
    done = 0
    for run in runs:
        if run.start() >= done and (closer := closers.get(run.start())):
            yield from _around_urls(text[done : run.start()])
            yield text[run.end() : closer.start()], True
            done = closer.end()
    yield from _around_urls(text[done:])


def _around_urls(text: str) -> Iterator[tuple[str, bool]]:
    return ((piece, index % 2 == 1) for index, piece in enumerate(_URL.split(text)) if piece)
