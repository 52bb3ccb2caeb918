"""Splits shell scripts into statements, commands and words, without running any of them.

The scripts are untrusted, and may be cut off or meant for PowerShell. So no input is an error, and
the cost is linear. tree-sitter-bash offers neither, and joins the lines after `a | b | c`.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)

# A workflow's `${{ }}`, arithmetic, an escape or a quoted string: no operator counts inside these.
_OPAQUE = r"""\$\{\{[^}]*+\}{0,2}|\$\(\([^()]*+\)\)|\\.|'[^']*+'?|"(?:[^"\\]|\\.)*+"?"""
_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*+)|(?P<heredoc>\d?<<-?\ *+['"\\]?(?P<delimiter>\w[\w.-]*+)['"]?)"""
    r"|(?P<redirect>[\d&]?[<>]++&?)|(?P<operator>&&|\|\||\|&|[;&|\n()])"
    rf"""|(?P<word>(?:{_OPAQUE}|[^\s;&|<>()'"\\])++)""",
    re.DOTALL,
)
_SPACED_WORD = re.compile(rf"""(?:{_OPAQUE}|\$\([^)]*+\)?|[^\s'"\\])++""", re.DOTALL)
_OPENS_BLOCK = ("if", "for", "while", "until", "case", "{")
_CLOSES_BLOCK = ("fi", "done", "esac", "}")
_BEFORE_COMMAND = ("if", "while", "until", "{", "then", "do", "else", "elif", "!")


class Pipeline(NamedTuple):
    """What stands between two top-level separators. A block or an `||` list stays in one piece."""

    text: str
    separator: str
    """The `&&`, `;` or newline after it."""
    is_simple: bool
    """It has no block, subshell, `||`, here-document or trailing `&`."""


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def pipelines(script: str) -> Iterator[Pipeline]:
    """Top-level comments are left out."""
    script = script.replace("\\\n", " ") + "\n"
    pieces: list[str] = []
    start = blocks = parentheses = 0
    at_command, is_simple, continues, awaits_body = True, True, False, False
    for kind, text, token_start, token_end in _tokens(script):
        if kind == "comment" and not (blocks or parentheses):
            pieces.append(script[start:token_start])
            start = token_end
        elif kind in ("heredoc", "body"):
            awaits_body, is_simple = kind == "heredoc", False
        elif kind == "word":
            if at_command:
                blocks = max(0, blocks + (text in _OPENS_BLOCK) - (text in _CLOSES_BLOCK))
            blocks += (text == "[[") - (text == "]]" and blocks > 0)
            at_command, continues = at_command and text in _BEFORE_COMMAND, False
        elif kind == "operator":
            parentheses = max(0, parentheses + (text == "(") - (text == ")"))
            is_nested = bool(blocks or parentheses or awaits_body)
            is_simple &= not is_nested and text not in ("||", "&")
            if not is_nested and (text in ("&&", ";", "&") or (text == "\n" and not continues)):
                pieces.append(script[start : token_end if text == "&" else token_start])
                if whole := "".join(pieces).strip():
                    yield Pipeline(whole, "\n" if text == "&" else text, is_simple)
                pieces, start, is_simple = [], token_end, True
            at_command = True
            continues = text in ("&&", "||", "|", "|&") or (continues and text == "\n")
    if rest := "".join([*pieces, script[start:]]).strip():
        yield Pipeline(rest, "\n", is_simple=False)


def simple_commands(script: str) -> Iterator[list[str]]:
    """The words of every command, also inside blocks, without keywords or redirections."""
    words: list[str] = []
    is_target = False
    for kind, text, _, _ in _tokens(script.replace("\\\n", " ") + "\n"):
        if kind == "word" and not is_target and (words or text not in _BEFORE_COMMAND):
            words.append(text)
        elif kind == "operator" and words:
            yield words
            words = []
        is_target = kind == "redirect"
    if words:
        yield words


def words_of(statement: str) -> list[str]:
    """Split at unquoted spaces. Words keep their quotes, so joining them gives the same command."""
    return _SPACED_WORD.findall(statement)


def _tokens(script: str) -> Iterator[_Token]:
    """A word includes its `$(...)` or `=(...)`, however deeply nested."""
    start = end = depth = 0  # Of the word being read.
    for token in _flat_tokens(script):
        adjoins = start < end == token.start
        if depth or (adjoins and token.text == "(" and script[end - 1] in "$="):
            depth += (token.text == "(") - (token.text == ")")
        elif not (adjoins and token.kind == "word"):
            if start < end:
                yield _Token("word", script[start:end], start, end)
            if token.kind != "word":
                yield token
            start = token.start if token.kind == "word" else token.end
        end = token.end
    if start < end:
        yield _Token("word", script[start:end], start, end)


def _flat_tokens(script: str) -> Iterator[_Token]:
    """The bodies of a line's here-documents are one token."""
    position = 0
    delimiters: list[str] = []
    while found := _TOKEN.search(script, position):
        kind, (start, position) = found.lastgroup or "", found.span()
        if kind == "heredoc":
            delimiters.append(found["delimiter"])
        elif found[0] == "\n" and delimiters:
            for delimiter in delimiters:
                closing = re.compile(rf"^\t*+{re.escape(delimiter)}$", re.M).search(
                    script, position
                )
                position = closing.end() if closing else len(script)
            kind, delimiters = "body", []
        yield _Token(kind, script[start:position], start, position)
