"""Which runs a page is about. Every query for a list or a plot takes its conditions from here."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any

from flask import abort
from sqlalchemy import BigInteger, ColumnElement, bindparam

from selfdebug.bot.records.run import Outcome
from selfdebug.bot.server.dashboard.sessions import Viewer
from selfdebug.bot.server.jobs.delivery import COMMENT_EVENTS, SWEEP
from selfdebug.bot.server.jobs.endings import Stop

NOT_FOUND = "There is no such page, or it is about a repo that you cannot read."
UNFINISHED = "unfinished"
OUTCOMES = (UNFINISHED, *Outcome, "skipped", *Stop)
TRIGGERS = {"red_run": ("workflow_run",), "comment": COMMENT_EVENTS, "sweep": (SWEEP,)}
_YEARS = range(2000, 3000)


@dataclass(frozen=True, kw_only=True)
class Filters:
    repo_ids: tuple[int, ...]
    """Never one that the viewer cannot read."""
    repo: str = ""
    outcome: str = ""
    trigger: str = ""
    since: date | None = None
    until: date | None = None
    """Days in UTC, both included."""

    @classmethod
    def read(cls, query: Mapping[str, str], viewer: Viewer) -> "Filters":
        repo = query.get("repo", "").strip()
        grants = viewer.grants.values()
        repo_ids = tuple(each.repo_id for each in grants if repo.lower() in ("", each.repo.lower()))
        if repo and not repo_ids:
            abort(404, NOT_FOUND)
        since, until = _day(query, "since"), _day(query, "until")
        if since and until and since > until:
            abort(400, "The first day is after the last; swap them.")
        return cls(
            repo_ids=repo_ids,
            repo=repo,
            outcome=_choice(query, "outcome", OUTCOMES),
            trigger=_choice(query, "trigger", tuple(TRIGGERS)),
            since=since,
            until=until,
        )

    @property
    def query(self) -> dict[str, str]:
        names = ("repo", "outcome", "trigger", "since", "until")
        return {name: str(value) for name in names if (value := getattr(self, name))}

    def within(self, moment: ColumnElement[datetime]) -> list[ColumnElement[bool]]:
        """The repos and days, for the table that `moment` is a column of."""
        # Written into the statement, as there can be more ids than it may have parameters.
        ids: Any = bindparam(None, self.repo_ids, BigInteger, expanding=True, literal_execute=True)
        conditions = [moment.table.c.repo_id.in_(ids)]
        if self.since:
            conditions.append(moment >= datetime.combine(self.since, time.min, UTC))
        if self.until:
            conditions.append(moment <= datetime.combine(self.until, time.max, UTC))
        return conditions

    def triggered(self, event: ColumnElement[str]) -> list[ColumnElement[bool]]:
        return [event.in_(TRIGGERS[self.trigger])] if self.trigger else []


def _choice(query: Mapping[str, str], name: str, choices: tuple[str, ...]) -> str:
    given = query.get(name, "")
    if given and given not in choices:
        abort(400, f"There is no such {name}; use one of {', '.join(choices)}.")
    return given


def _day(query: Mapping[str, str], name: str) -> date | None:
    if not (given := query.get(name, "").strip()):
        return None
    try:
        day = date.fromisoformat(given)
    except ValueError:
        day = date.min
    if day.year not in _YEARS:
        abort(400, f"The value of {name} is no day from 2000 to 2999; write it as 2030-01-31.")
    return day
