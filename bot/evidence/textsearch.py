"""Ranks pieces of code against the words of a report, with SQLite's BM25."""

import keyword
import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing

IDENTIFIER = re.compile(r"[^\W\d]\w*")

_PART = re.compile(r"[A-Z]{2,40}(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_COMMON = re.compile(
    "self|cls|test|tests|the|an|of|to|it|its|be|on|that|this|when|but|should|are|was|has|have"
    "|my|me|we|at|by|so|do|does|instead|where|expected|result|py|assertion|error|equal"
)
_AS_CODE = re.compile(r"\b(\w+)\(|`(?:\w{1,80}\.){0,5}(\w+)`|(?<=\w\w\.)(\w+)|\b([^\W_]*_\w+)")
_MOST_TERMS = 200
_TITLE_WEIGHT = 4.0


def words(text: str) -> list[str]:
    """Each identifier in lower case, followed by its parts if it has several."""
    found = []
    for name in IDENTIFIER.findall(text):
        if name.isalpha() and name.islower():
            found.append(name)
        else:
            parts = [part.lower() for part in _PART.findall(name)]
            found += ["".join(parts), *parts] if len(parts) > 1 else parts
    return found


def code_names(text: str) -> frozenset[str]:
    """The names that prose writes as code: `load()`, in backticks, `a.load` or `load_all`."""
    return frozenset(name for match in _AS_CODE.findall(text) for name in match if name)


def search(query: str, documents: Iterable[tuple[str, str]]) -> dict[int, float]:
    """Scores for the (title, body) pairs that match, by index. The best is 1."""
    terms = [
        word
        for word in dict.fromkeys(words(query))
        if len(word) > 1 and not _COMMON.fullmatch(word) and not keyword.iskeyword(word)
    ]
    if not terms:
        return {}
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE code USING fts5(title, body, tokenize=porter)")
        index.executemany(
            "INSERT INTO code(rowid, title, body) VALUES (?, ?, ?)",
            (
                (number, " ".join(words(title)), " ".join(words(body)))
                for number, (title, body) in enumerate(documents)
            ),
        )
        scores: dict[int, float] = dict(
            index.execute(
                "SELECT rowid, -bm25(code, ?, 1.0) FROM code WHERE code MATCH ?",
                (_TITLE_WEIGHT, " OR ".join(f'"{term}"' for term in terms[:_MOST_TERMS])),
            )
        )
    best = max(scores.values(), default=0.0) or 1.0
    return {number: score / best for number, score in scores.items()}
