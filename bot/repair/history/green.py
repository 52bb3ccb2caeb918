"""The last time that a local checkout was green, from the stored runs."""

from itertools import islice

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.records.run import Outcome
from selfdebug.bot.records.store import RunStore, read_record
from selfdebug.bot.records.task import Green

MOST_RECORDS = 50


def last_green(store: RunStore, repo: str) -> Green | None:
    for path in islice(store.paths(), MOST_RECORDS):
        try:
            record = read_record(path)
        except SelfdebugError:
            continue
        if record.repo == repo and record.outcome is Outcome.ALREADY_GREEN and record.setting:
            commit = "" if record.uncommitted else record.commit
            return Green(commit=commit, versions=record.setting.versions)
    return None
