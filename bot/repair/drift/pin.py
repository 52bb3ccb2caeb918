"""Holds a package back where the repo declares it, and changes no other byte."""

import re
from collections.abc import Iterator, Sequence

from selfdebug.bot.repair.drift.manifests.declared import Entry
from selfdebug.bot.repair.drift.manifests.kinds import read_manifest
from selfdebug.bot.text import rewrite
from selfdebug.bot.tree import SourceTree
from selfdebug.sandbox.contract import Changes, File

_MOST_PLACES = 50


def with_pin(tree: SourceTree, manifests: Sequence[str], name: str, bound: str) -> Changes:
    """A package that none of `manifests` names joins the first that lists any."""
    texts = {path: tree.text(path) or "" for path in manifests}
    edited = {
        path: _bounded(path, text, name, bound)
        for path, text in texts.items()
        if any(entry.name == name for entry in entries_in(path, text))
    }
    if not edited:
        added = ((path, _added(path, text, name, bound)) for path, text in texts.items())
        edited = next(({path: text} for path, text in added if text != texts[path]), {})
    return {
        path: File(rewrite(old.data, text), old.executable)
        for path, text in edited.items()
        if text != texts[path] and (old := tree.file(path))
    }


def entries_in(path: str, text: str) -> list[Entry]:
    declared = read_manifest(path, text)
    return [entry for entry in declared.entries if not entry.for_build] if declared else []


def _places(path: str, text: str, entry: Entry) -> Iterator[re.Match[str]]:
    """Where the file declares it, last first. The same word may be in a comment or a keyword."""
    spelt = re.escape(entry.text)
    if entry.is_poetry:
        key = "[-_.]+".join(map(re.escape, entry.name.split("-")))
        pattern = rf"""(?im)^([ \t]*+["']?{key}["']?[ \t]*+=[^\n]*?["'])({spelt})(?=["'])"""
    else:
        pattern = rf"(?<![\w.-])()({spelt})(?![\w.-]|[ \t]*+[\[<>=!~(])"
    before = entries_in(path, text)
    for found in reversed(list(re.finditer(pattern, text))[:_MOST_PLACES]):
        probe = "0" if entry.is_poetry else "probe"
        probed = entries_in(path, text[: found.start(2)] + probe + text[found.end(2) :])
        if len(probed) == len(before) and probed.count(entry) < before.count(entry):
            yield found


def _bounded(path: str, text: str, name: str, bound: str) -> str:
    for entry in dict.fromkeys(each for each in entries_in(path, text) if each.name == name):
        if not entry.wanted:
            new = bound if entry.is_poetry else entry.text + bound
        else:
            comma = ", " if ", " in entry.text.rpartition("]")[2] else ","
            bare = entry.text.removesuffix(")")
            new = bare + comma + bound + entry.text[len(bare) :]
        for found in list(_places(path, text, entry)):
            text = text[: found.start(2)] + new + text[found.end(2) :]
    return text


def _added(path: str, text: str, name: str, bound: str) -> str:
    """In front of the first requirement, and in its manner."""
    for entry in entries_in(path, text)[:1]:
        for found in list(_places(path, text, entry))[-1:]:
            at = found.start()
            lead = text[text.rfind("\n", 0, at) + 1 : at]
            if entry.is_poetry:
                new = f'{name} = "{bound}"\n'
            elif (quote := lead[-1:]) in ("'", '"'):
                gap = " " if lead[:-1].strip() else f"\n{lead[:-1]}"
                new = f"{name}{bound}{quote},{gap}{quote}"
            else:
                new = f"{name}{bound}\n{'    ' if lead.strip() else lead}"
            return text[:at] + new + text[at:]
    return text
