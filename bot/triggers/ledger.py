"""Today's spend, read back from the markers in selfdebug's own PRs and comments."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC

from selfdebug.bot.config import Config
from selfdebug.bot.github import markers
from selfdebug.bot.github.errors import Refused
from selfdebug.bot.github.markers import Spend
from selfdebug.bot.github.pulls import our_pulls
from selfdebug.bot.records.run import RunRecord
from selfdebug.bot.triggers.context import Context
from selfdebug.bot.triggers.runs import red_branch_runs

_LEAST_DOLLARS = 1e-6


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Spend, ...]
    operators_cap: str = ""
    """A cap that is reached, and that no repo's config can raise."""

    @classmethod
    def read(cls, context: Context, before_run: int = 0) -> "Ledger":
        """`before_run` is the id of the CI run being repaired, which has cost nothing yet."""
        if context.ledger:
            return context.ledger()
        today = context.now.astimezone(UTC).date().isoformat()
        noted = (entry for entry in _noted_since(context, today) if entry.day == today)
        entries = markers.distinct_spend(noted)
        if context.repository.get("has_issues") is False:
            entries += tuple(_presumed(context, today, before_run))
        return cls(entries)

    def plus(self, record: RunRecord) -> "Ledger":
        return replace(self, entries=(*self.entries, Spend.of(record)))

    def cap_reached(self, config: Config) -> str:
        """Which daily cap is reached, as a sentence; empty if there is room."""
        if self.operators_cap:
            return f"The app's cap {self.operators_cap} is reached. It lifts at midnight UTC."
        daily = config.daily
        if sum(not entry.idle for entry in self.entries) >= daily.repairs:
            cap = f"daily.repairs ({daily.repairs})"
        elif self._tokens >= daily.tokens:
            cap = f"daily.tokens ({daily.tokens:,})"
        elif daily.dollars and self._dollars >= daily.dollars:
            cap = f"daily.dollars ({daily.dollars:g})"
        else:
            return ""
        return f"The cap {cap} is reached. It lifts at midnight UTC, or raise it in the config."

    def narrow(self, config: Config) -> Config:
        """`config` with one repair's budget cut to what is left of the day's."""
        tokens = max(1, min(config.budget.tokens, config.daily.tokens - self._tokens))
        # Never zero, which would read as no cap at all.
        left = config.daily.dollars and max(_LEAST_DOLLARS, config.daily.dollars - self._dollars)
        dollars = min(config.budget.most_dollars, left) if left else config.budget.dollars
        budget = config.budget.model_copy(update={"tokens": tokens, "dollars": dollars})
        return config.model_copy(update={"budget": budget})

    @property
    def _tokens(self) -> int:
        return sum(entry.tokens for entry in self.entries)

    @property
    def _dollars(self) -> float:
        return sum(entry.dollars or 0 for entry in self.entries)


def _presumed(context: Context, day: str, before_run: int) -> Iterator[Spend]:
    """With no dashboard, a branch's failed repair leaves no marker, so assume the worst."""
    budget, prices = context.config.budget, context.config.prices
    dollars = budget.most_dollars
    if prices:
        dollars = min(dollars, budget.tokens * max(prices.input, prices.output) / 1_000_000)
    try:
        for run in red_branch_runs(context, day):
            if not before_run or run.id < before_run:
                yield Spend(run=f"ci-{run.id}", day=day, tokens=budget.tokens, dollars=dollars)
    except Refused as refusal:
        if refusal.status not in (403, 404):  # Actions is off, or closed to this token.
            raise
        context.observer.warn(
            f"Warning: with issues turned off, the daily caps may miss earlier repairs. {refusal}"
        )


def _noted_since(context: Context, day: str) -> Iterator[Spend]:
    client, repo = context.client, context.repo
    for pull in our_pulls(client, repo, "all", since=day):
        yield from pull.marker.spend if pull.marker else ()
    try:
        for comment in client.pages(f"/repos/{repo}/issues/comments", since=f"{day}T00:00:00Z"):
            if (marker := markers.read(comment.get("body"))) and client.is_us(comment.get("user")):
                yield from marker.spend
    except Refused as refusal:
        if refusal.status not in (404, 410):  # Issues are turned off.
            raise
