"""Delivers a fix to a pull request without pushing: as review suggestions, or as a comment."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from unidiff.errors import UnidiffParseError
from unidiff.patch import Line, PatchedFile, PatchSet

from selfdebug.bot.github import markdown, markers, views
from selfdebug.bot.github.client import GitHubClient, Json
from selfdebug.bot.github.delivery import Delivery, Status
from selfdebug.bot.github.errors import Refused
from selfdebug.bot.github.issues import upsert_comment
from selfdebug.bot.github.markers import Kind, Marker, Spend
from selfdebug.bot.github.publish import proof_of
from selfdebug.bot.github.pulls import get_pull
from selfdebug.bot.records.run import RunRecord

MAX_SUGGESTIONS = 20
_IN_REVIEW = "The fix is in the review's suggestions. It was proven whole, so commit all of them."
_INDEX = re.compile(r"^index ([0-9a-f]+)\.\.[0-9a-f]+ \d+$", re.MULTILINE)
"""It ends in a mode only if the file is neither new nor deleted, and keeps that mode."""


@dataclass(frozen=True)
class Edit:
    """One run of changed lines."""

    line: int
    """In the old file: the first line that goes, or the one that an insertion comes before."""
    removed: tuple[str, ...]
    added: tuple[str, ...]
    above: str | None
    below: str | None
    """The unchanged lines beside it, where the hunk has them."""


def parse_diff(diff: str) -> Sequence[PatchedFile]:
    """Empty if it cannot be parsed, as when masking a secret has joined lines."""
    try:
        return PatchSet(diff)
    except UnidiffParseError:
        return ()


def edits_in(file: PatchedFile) -> Iterator[Edit]:
    for hunk in file:
        lines = (line for line in hunk if line.is_context or line.is_added or line.is_removed)
        runs = [list(run) for _, run in groupby(lines, lambda line: line.is_context)]
        number = hunk.source_start
        for index, run in enumerate(runs):
            if not run[0].is_context:
                yield Edit(
                    line=number,
                    removed=tuple(_text(line) for line in run if line.is_removed),
                    added=tuple(_text(line) for line in run if line.is_added),
                    above=_text(runs[index - 1][-1]) if index else None,
                    below=_text(runs[index + 1][0]) if index + 1 < len(runs) else None,
                )
            number += sum(not line.is_added for line in run)


def _text(line: Line) -> str:
    return line.value.removesuffix("\n")


@dataclass(frozen=True)
class PullFile:
    blob: str
    diff: str
    """The PR's hunks for this file. GitHub leaves them out for a large or binary file."""


@dataclass(frozen=True)
class Suggestion:
    path: str
    first_line: int
    last_line: int
    lines: tuple[str, ...]
    """What replaces those lines."""


def suggestions(patch: str, files: Mapping[str, PullFile]) -> list[Suggestion]:
    """All of the patch or nothing: part of it is not what was proven."""
    # A suggestion cannot say how a line ends, nor add, rename or remove a file.
    if not markdown.is_exact(patch) or "\ufeff" in patch or "\n\\" in patch:
        return []
    found: list[Suggestion] = []
    for patched in parse_diff(patch):
        path, index = patched.source_file.removeprefix("a/"), _INDEX.search(str(patched.patch_info))
        file = files.get(path) if patched and patched.target_file == f"b/{path}" else None
        # After a merge with the base, the tested file may not be the one that the PR shows.
        if not index or not file or not file.blob.startswith(index[1]):
            return []
        shown = [
            range(hunk.target_start, hunk.target_start + hunk.target_length)
            for each in parse_diff(f"--- a\n+++ b\n{file.diff}")
            for hunk in each
        ]
        for edit in edits_in(patched):
            fitting = [
                choice
                for choice in _choices(path, edit)
                if any(choice.first_line in lines and choice.last_line in lines for lines in shown)
            ]
            if not fitting:
                return []
            if found and _overlap(found[-1], fitting[0]):
                return []
            found.append(fitting[0])
    return found if len(found) <= MAX_SUGGESTIONS else []


def _overlap(earlier: Suggestion, later: Suggestion) -> bool:
    return earlier.path == later.path and earlier.last_line >= later.first_line


def _choices(path: str, edit: Edit) -> Iterator[Suggestion]:
    """A suggestion must replace something, so an insertion repeats a line beside it."""
    if edit.removed:
        yield Suggestion(path, edit.line, edit.line + len(edit.removed) - 1, edit.added)
        return
    if edit.above is not None:
        yield Suggestion(path, edit.line - 1, edit.line - 1, (edit.above, *edit.added))
    if edit.below is not None:
        yield Suggestion(path, edit.line, edit.line, (*edit.added, edit.below))


def suggest(
    client: GitHubClient,
    repo: str,
    number: int,
    record: RunRecord,
    *,
    head: str = "",
    status: Marker | None = None,
    notes: tuple[str, ...] = (),
) -> Delivery:
    """`head` is the PR's tested commit, if `record.commit` is its merge with the base.

    The proof goes in the comment that `status` marks, and so does the patch unless every hunk
    lies in the PR's diff.
    """
    proof, head = proof_of(record), head or record.commit
    reviewed = False
    if get_pull(client, repo, number).head != head:
        notes = (f"This was proven on {head[:7]}; the branch has moved since.", *notes)
    else:
        review = Marker(kind=Kind.SUGGESTION, base=head, tree=proof.tree)
        reviewed = _review(client, f"/repos/{repo}/pulls/{number}", record, review)
    notes = (_IN_REVIEW, *notes) if reviewed else notes
    delivery = report(client, repo, number, record, status=status, notes=notes, patch=not reviewed)
    if reviewed:
        return replace(delivery, status=Status.SUGGESTED, message=f"suggested at {delivery.url}")
    return delivery


def report(
    client: GitHubClient,
    repo: str,
    number: int,
    record: RunRecord,
    *,
    status: Marker | None = None,
    notes: tuple[str, ...] = (),
    patch: bool = True,
    author: str = "",
) -> Delivery:
    """Puts any outcome, with its spend, in the comment that `status` marks on an issue or PR."""
    marker = status or Marker(kind=Kind.STATUS, fingerprint=markers.fingerprint_of(record))
    marker = replace(marker, spend=(*marker.spend, Spend.of(record)))
    text = views.report_body(record, notes=notes, show_patch=patch) + markdown.mention(author)
    comment = upsert_comment(client, repo, number, marker.after(), text)
    return Delivery(Status.COMMENTED, f"commented at {comment.url}", comment.url, number)


def _review(client: GitHubClient, pull_path: str, record: RunRecord, marker: Marker) -> bool:
    files = {
        item["filename"]: PullFile(item.get("sha") or "", item.get("patch") or "")
        for item in client.pages(f"{pull_path}/files")
    }
    comments = [_comment(suggestion) for suggestion in suggestions(record.patch, files)]
    if not comments or any(markdown.length(c["body"]) > markdown.MAX_BODY for c in comments):
        return False
    text = f"Proven fix: {markdown.inline(record.title)}"
    fields = {
        "commit_id": marker.base,
        "event": "COMMENT",
        "body": markers.stamp(marker, text),
        "comments": comments,
    }

    def look() -> Json | None:
        reviews = client.pages(f"{pull_path}/reviews")
        same = (item for item in reviews if markers.read(item.get("body")) == marker)
        return next((item for item in same if client.is_us(item.get("user"))), None)

    try:
        client.ensure(look, lambda: client.write("POST", f"{pull_path}/reviews", fields))
    except Refused:
        return False
    return True


def _comment(suggestion: Suggestion) -> Json:
    lines = suggestion.lines
    # An empty line would be suggested as such; a deletion has no line at all.
    block = markdown.exact_block("\n".join(lines), "suggestion") if lines else "```suggestion\n```"
    comment: Json = {
        "path": suggestion.path,
        "line": suggestion.last_line,
        "side": "RIGHT",
        "body": markers.stamp(Marker(kind=Kind.SUGGESTION), "") + block,
    }
    if suggestion.first_line < suggestion.last_line:
        comment |= {"start_line": suggestion.first_line, "start_side": "RIGHT"}
    return comment
