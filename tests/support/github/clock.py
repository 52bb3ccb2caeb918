"""The time that GitHub puts on things."""

from datetime import UTC, datetime, timedelta


class Clock:
    """Follows real time until it is set, and then moves only when told to."""

    def __init__(self):
        self._fixed = None
        self._ahead = timedelta()

    def now(self):
        return ((self._fixed or datetime.now(UTC)) + self._ahead).replace(microsecond=0)

    def set(self, moment):
        self._fixed, self._ahead = moment.astimezone(UTC), timedelta()

    def advance(self, **amount):
        self._ahead += timedelta(**amount)


def stamp(moment):
    return moment and moment.strftime("%Y-%m-%dT%H:%M:%SZ")
