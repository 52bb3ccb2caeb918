"""`/selfdebug` in a comment on an issue or a pull request."""

from selfdebug.bot.github.events.command.route import handle

__all__ = ["handle"]
