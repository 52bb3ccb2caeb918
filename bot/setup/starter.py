"""The config file that a repo starts with.

Guesses are comments: once set, `test` would win over the command that CI's log shows, and
`setup` would no longer follow the repo's dependencies.
"""

import math
from collections.abc import Mapping

import yaml

from selfdebug.bot.config import Config
from selfdebug.sandbox.recipes.guess import Guess

MAX_SETUP_CHARACTERS = 400

_HEAD = """\
# Settings for selfdebug. Every key is optional; its docs/configuration.md lists them all.
"""
_GUESSED = """
# Worked out from this repo's files, and again on every run. What your CI workflow says
# comes first (see `selfdebug doctor`). A key that you set here wins over both.
"""
_NOT_GUESSED = """
# No tests were found. Say how to install the repo and run its tests, as in:
"""
_SHORTENED = "# (The guess also pins the versions in the lock file.)\n"
_EXAMPLE = {"setup": ["pip install -e . pytest"], "test": "python -m pytest"}


def starter_config(guess: Guess | None, directory: str, schema_url: str) -> str:
    text = f"# yaml-language-server: $schema={schema_url}\n" if schema_url else ""
    text += _HEAD
    if directory:  # No later run could guess which of a repo's projects was meant.
        text += "\n" + _dump({"directory": directory})
    text += _guessed(guess) if guess else _NOT_GUESSED + _commented(_EXAMPLE)
    defaults = Config()
    return (
        text
        + "\n# Limits on spending, at their defaults.\n"
        + _commented(
            {
                "rounds": defaults.rounds,
                "budget": {"tokens": defaults.budget.tokens},
                "daily": {"repairs": defaults.daily.repairs},
            }
        )
    )


def _guessed(guess: Guess) -> str:
    recipe, remark = guess.recipe, ""
    setup = recipe.setup or ()
    if len(line := "".join(setup)) > MAX_SETUP_CHARACTERS and "--constraint /dev/stdin" in line:
        setup, remark = guess.fallback_setups[0], _SHORTENED
    keys = {"setup": list(setup), "test": recipe.test}
    return _GUESSED + remark + _commented(keys | ({"env": dict(recipe.env)} if recipe.env else {}))


def _commented(keys: Mapping[str, object]) -> str:
    return "".join(f"# {line}".rstrip() + "\n" for line in _dump(keys).splitlines())


def _dump(keys: Mapping[str, object]) -> str:
    return yaml.safe_dump(dict(keys), sort_keys=False, width=math.inf)
