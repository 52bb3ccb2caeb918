"""A job's model calls: held to the daily caps, and kept for a later try."""

import threading
from collections import defaultdict, deque
from datetime import UTC, datetime, time

from pydantic import TypeAdapter
from sqlalchemy import Connection, func, select, true

from selfdebug.bot.github.markers import Spend
from selfdebug.bot.programmers.model.client import StoredCall
from selfdebug.bot.recorder import OutOfBudget
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.server.database.engine import Lock
from selfdebug.bot.server.database.tables import calls, now, runs
from selfdebug.bot.server.jobs.lease import Lease
from selfdebug.bot.server.jobs.queue import storable
from selfdebug.bot.server.settings import ServerSettings
from selfdebug.bot.triggers.ledger import Ledger

_USUAL_CALL = 24_000
"""What a full prompt sets aside under the default config. With less room, no repair starts."""
_REPLY = TypeAdapter(StoredCall)


class JobCalls:
    """Implements `CallStore`. A round's candidates call it from several threads."""

    def __init__(self, lease: Lease, settings: ServerSettings) -> None:
        self._lease, self._settings = lease, settings
        self._job_id, self._repo_id = lease.job["id"], lease.job["repo_id"]
        self._round = ""
        self._lock = threading.Lock()
        self._earlier: defaultdict[str, deque[str]] = defaultdict(deque)
        answered = select(calls.c.subject, calls.c.reply).order_by(calls.c.id)
        answered = answered.where(calls.c.job_id == self._job_id, calls.c.reply != "")
        for subject, reply in lease.write(lambda connection: connection.execute(answered).all()):
            self._earlier[subject].append(reply)

    def follow(self, record: RunRecord) -> None:
        cause = record.cause.fingerprint if record.cause else ""
        self._round = f"{record.commit} {cause} {len(record.test_rounds)} {len(record.rounds)}"

    def recall(self, model: str, turn: str = "") -> StoredCall | None:
        with self._lock:
            replies = self._earlier[self._subject(model, turn)]
            return _REPLY.validate_json(replies.popleft()) if replies else None

    def reserve(self, model: str, tokens: int, turn: str = "") -> int:
        prices = self._settings.ceilings.models.get(model)
        dollars = tokens * max(prices.input, prices.output) / 1e6 if prices else 0

        def set_aside(connection: Connection) -> int:
            self._lease.worker.database.lock(connection, Lock.SPENDING)
            if cap := self._cap_passed(connection, tokens, dollars):
                raise OutOfBudget(f"the next model call would pass {cap}, until midnight UTC")
            call = {"job_id": self._job_id, "repo_id": self._repo_id, "day": _today()}
            call |= {"subject": self._subject(model, turn), "tokens": tokens, "dollars": dollars}
            return int(connection.execute(calls.insert().returning(calls.c.id), call).scalar_one())

        return self._lease.write(set_aside)

    def settle(self, call: int, reply: StoredCall | None) -> None:
        """Even without the lease: the money is spent."""
        values: dict[str, object] = {"tokens": 0, "dollars": 0}
        if reply:
            values = {"tokens": reply.usage.tokens, "dollars": reply.usage.dollars or 0}
            values["reply"] = _REPLY.dump_json(reply).decode()
        settling = calls.update().where(calls.c.id == call).values(values)
        self._lease.worker.write(lambda connection: connection.execute(settling))

    def ledger(self) -> Ledger:
        """Without this job's earlier tries, which count again as their replies are replayed."""
        today = _today()
        midnight = datetime.combine(now().date(), time(), UTC)
        repairs = select(runs.c.id).where(
            runs.c.repo_id == self._repo_id, runs.c.started >= midnight, ~runs.c.idle
        )
        spent = select(func.sum(calls.c.tokens), func.sum(calls.c.dollars)).where(
            calls.c.day == today, calls.c.repo_id == self._repo_id, calls.c.job_id != self._job_id
        )

        def read(connection: Connection) -> Ledger:
            others = connection.scalars(repairs.where(runs.c.job_id != self._job_id))
            entries = [Spend(run=run_id, day=today) for run_id in others]
            tokens, dollars = connection.execute(spent).one()
            entries.append(
                Spend(run="", day=today, tokens=int(tokens or 0), dollars=dollars, idle=True)
            )
            cap = "" if any(self._earlier.values()) else self._cap_passed(connection, _USUAL_CALL)
            return Ledger(tuple(entries), operators_cap=cap)

        return self._lease.write(read)

    def _cap_passed(self, connection: Connection, tokens: int, dollars: float = 0) -> str:
        settings, own = self._settings, calls.c.repo_id == self._repo_id
        caps = (
            ("REPO_DAILY_TOKENS", settings.repo_daily_tokens, calls.c.tokens, tokens, own),
            ("DAILY_TOKENS", settings.daily_tokens, calls.c.tokens, tokens, true()),
            ("DAILY_DOLLARS", settings.daily_dollars, calls.c.dollars, dollars, true()),
        )
        for name, cap, column, more, scope in caps:
            spent = select(func.sum(column)).where(calls.c.day == _today(), scope)
            if cap and float(connection.scalar(spent) or 0) + more > cap:
                return f"SELFDEBUG_{name} ({cap:,.15g})"
        return ""

    def _subject(self, model: str, turn: str) -> str:
        return storable(f"{turn}{self._round} {model}", 500)


def _today() -> str:
    return now().date().isoformat()
