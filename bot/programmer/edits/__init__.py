"""Turns a model's reply into changed files, whichever common form its edits take."""

from selfdebug.bot.programmer.edits.apply import apply_edits
from selfdebug.bot.programmer.edits.forms import EditError

__all__ = ["EditError", "apply_edits"]
