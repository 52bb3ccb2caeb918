"""Delivers a fix to a pull request without pushing: as review suggestions, or as a comment."""

from dataclasses import replace

from selfdebug.bot.github import markdown, markers, views
from selfdebug.bot.github.client import Hub, Json
from selfdebug.bot.github.comments import upsert_comment
from selfdebug.bot.github.delivery import Delivery, Status
from selfdebug.bot.github.faults import Refused
from selfdebug.bot.github.hunks import PullFile, Suggestion, suggestions
from selfdebug.bot.github.markers import Kind, Marker, Spend
from selfdebug.bot.github.publish import proof_of
from selfdebug.bot.github.pulls import get_pull
from selfdebug.bot.records.run import RunRecord

_IN_REVIEW = "The fix is in the review's suggestions. It was proven whole, so commit all of them."


def suggest(
    hub: Hub,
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
    if get_pull(hub, repo, number).head != head:
        notes = (f"This was proven on {head[:7]}; the branch has moved since.", *notes)
    else:
        review = Marker(kind=Kind.SUGGESTION, base=head, tree=proof.tree)
        reviewed = _review(hub, f"/repos/{repo}/pulls/{number}", record, review)
    notes = (_IN_REVIEW, *notes) if reviewed else notes
    delivery = report(hub, repo, number, record, status=status, notes=notes, patch=not reviewed)
    if reviewed:
        return replace(delivery, status=Status.SUGGESTED, message=f"suggested at {delivery.url}")
    return delivery


def report(
    hub: Hub,
    repo: str,
    number: int,
    record: RunRecord,
    *,
    status: Marker | None = None,
    notes: tuple[str, ...] = (),
    patch: bool = True,
) -> Delivery:
    """Puts any outcome, with its spend, in the comment that `status` marks on an issue or PR."""
    marker = status or Marker(kind=Kind.STATUS, fingerprint=markers.fingerprint_of(record))
    marker = replace(marker, spend=(*marker.spend, Spend.of(record)))
    text = views.report_body(record, notes=notes, show_patch=patch)
    comment = upsert_comment(hub, repo, number, marker.after(), text)
    return Delivery(Status.COMMENTED, f"commented at {comment.url}", comment.url, number)


def _review(hub: Hub, pull_path: str, record: RunRecord, marker: Marker) -> bool:
    files = {
        item["filename"]: PullFile(item.get("sha") or "", item.get("patch") or "")
        for item in hub.pages(f"{pull_path}/files")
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
        reviews = hub.pages(f"{pull_path}/reviews")
        same = (item for item in reviews if markers.read(item.get("body")) == marker)
        return next((item for item in same if hub.is_us(item.get("user"))), None)

    try:
        hub.ensure(look, lambda: hub.write("POST", f"{pull_path}/reviews", fields))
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
