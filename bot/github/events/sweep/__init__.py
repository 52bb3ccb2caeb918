"""Sweeps: every failure on the default branch, and every labelled issue, one repair each."""

from selfdebug.bot.github.events.sweep.job import handle

__all__ = ["handle"]
