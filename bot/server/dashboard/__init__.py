"""The pages on which people follow runs, each for the repos that GitHub lets them read."""

from selfdebug.bot.server.dashboard.routes import blueprint

__all__ = ["blueprint"]
