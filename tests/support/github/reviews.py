"""Reviews, whose comments must sit on lines of the pull request's diff."""

import re
from dataclasses import dataclass, replace

from tests.support.github import errors
from tests.support.github.errors import ApiError
from tests.support.github.model import Review, ReviewComment

HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
STATES = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}


@dataclass(frozen=True)
class Place:
    hunk: int
    position: int
    context: str


def places(patch):
    """The lines that can take a comment, by (side, line number)."""
    found, rows = {}, patch.split("\n")
    hunk, at = 0, {}
    for position, row in enumerate(rows):
        if header := HUNK.match(row):
            hunk, at = position, {"LEFT": int(header[1]), "RIGHT": int(header[2])}
            continue
        for side in {"-": ["LEFT"], "+": ["RIGHT"], " ": ["RIGHT", "LEFT"]}.get(row[:1], []):
            found[side, at[side]] = Place(hunk, position, "\n".join(rows[hunk : position + 1]))
            at[side] += 1
    return found


def review(tracker, pull, author, *, body="", event="COMMENT", commit=None, drafts=()):
    commit = commit or pull.head_sha
    errors.check_text("PullRequestReview", body=body)
    if event in ("APPROVE", "REQUEST_CHANGES") and author == pull.author:
        verb = "approve" if event == "APPROVE" else "request changes on"
        raise _unprocessable(f"Can not {verb} your own pull request")
    if event in ("COMMENT", "REQUEST_CHANGES") and not (body or drafts):
        raise _unprocessable("You need to leave a comment")
    if commit not in [known.sha for known in tracker.commits(pull)]:
        raise _unprocessable("The commitOID is not part of the pull request")
    made = Review(**tracker.post(author, body), state=STATES.get(event, "PENDING"), commit=commit)
    patches = {change.path: change.patch for change in tracker.changes(pull, commit)}
    for draft in drafts:
        errors.check_comment("PullRequestReviewComment", draft["body"])
        made.comments.append(
            ReviewComment(
                **tracker.post(author, draft["body"]),
                **_locate(draft, patches),
                number=pull.number,
                review_id=made.id,
                commit=commit,
            )
        )
    _keep(tracker, pull, made)
    return made


def reply(tracker, pull, author, comment_id, body):
    parent = errors.first(item for item in pull.review_comments if item.id == comment_id)
    errors.check_comment("PullRequestReviewComment", body)
    made = Review(**tracker.post(author, ""), state="COMMENTED", commit=parent.commit)
    fields = {"review_id": made.id, "in_reply_to": parent.in_reply_to or parent.id}
    made.comments = [
        replace(parent, **tracker.post(author, body), **fields, reacted=[], earlier=[])
    ]
    _keep(tracker, pull, made)
    return made.comments[0]


def _keep(tracker, pull, made):
    pull.reviews.append(made)
    pull.review_comments += made.comments
    tracker.touch(pull)


def _locate(draft, patches):
    if draft["path"] not in patches:
        raise _unprocessable("Path could not be resolved")
    known = places(patches[draft["path"]])
    key = draft.get("side", "RIGHT"), draft.get("line")
    if "position" in draft:
        key = next((at for at in known if known[at].position == draft["position"]), None)
    if key not in known:
        raise _unprocessable("Line could not be resolved")
    (side, line), end, start_line = key, known[key], draft.get("start_line")
    if start_line is not None:
        start = known.get((draft.get("start_side", side), start_line))
        if start is None or start.hunk != end.hunk:
            raise _unprocessable("Start line must be part of the same hunk as the line")
        if start.position >= end.position:
            raise _unprocessable("Start line must precede the end line")
    where = {"path": draft["path"], "side": side, "line": line}
    return where | {"start_line": start_line, "hunk": end.context}


def _unprocessable(reason):
    # Unlike most 422s, these list plain strings.
    return ApiError(422, "Unprocessable Entity", [reason])
