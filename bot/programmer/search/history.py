"""Recognises a candidate in the diffs of earlier rounds."""

from collections import Counter
from collections.abc import Sequence

from selfdebug.bot.records.run import Round


def was_proposed(old: str, new: str, history: Sequence[Round]) -> bool:
    return any(_leads_to(past.diff, old, new) for past in history if past.diff)


def _leads_to(diff: str, old: str, new: str) -> bool:
    """Whether the diff changes the same lines, and each of its hunks ends up in `new`."""
    hunks = [
        hunk.split("\n")[1:]
        for hunk in diff.replace("\r", "").replace("\ufeff", "").split("\n@@")[1:]
    ]
    balance = Counter(new.split("\n"))
    balance.subtract(old.split("\n"))
    for line in (line for hunk in hunks for line in hunk):
        balance[line[1:]] += {"+": -1, "-": 1}.get(line[:1], 0)
    results = ("\n".join(line[1:] for line in hunk if line[:1] in (" ", "+")) for hunk in hunks)
    return bool(hunks) and not any(balance.values()) and all(text in new for text in results)
