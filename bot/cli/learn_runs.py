"""The runs that `selfdebug learn export` reads, each with the fate of its pull request."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from selfdebug.bot.errors import SelfdebugError
from selfdebug.bot.github.client import Hub
from selfdebug.bot.learn.export import Fates
from selfdebug.bot.learn.samples import Fate
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.records.store import RunStore, from_json, read_record
from selfdebug.bot.settings import Settings

Runs = Iterator[tuple[RunRecord, Fate]]


def in_files(paths: Sequence[Path], settings: Settings, warn: Callable[[str], None]) -> Runs:
    """With no path, the stored runs."""
    files = [f for p in paths for f in (sorted(p.glob("*.json")) if p.is_dir() else [p])]
    with Hub.from_environ(settings.environ) as hub:
        fates = Fates(hub, warn)
        for file in files if paths else sorted(RunStore(settings.home).paths()):
            try:
                record = read_record(file)
            except SelfdebugError as error:
                warn(f"Warning: {error}")
            else:
                yield record, fates.of(record)


def of_the_app(settings: Settings, warn: Callable[[str], None]) -> Runs:
    # The database's libraries are slow to import.
    from selfdebug.bot.server.database.history import finished_runs
    from selfdebug.bot.server.settings import ServerSettings

    for run_id, text, fate in finished_runs(ServerSettings.from_environ(settings.environ)):
        try:
            record = from_json(text.encode(), f"the run {run_id}")
        except SelfdebugError as error:
            warn(f"Warning: {error}")
        else:
            yield record, Fate(fate) if fate in (Fate.MERGED, Fate.CLOSED) else Fate.UNKNOWN
