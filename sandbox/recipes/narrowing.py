"""Whether a test command runs fewer tests than the repo has."""

import posixpath
import re

from selfdebug.sandbox.contract import Recipe
from selfdebug.sandbox.recipes.guess import Guess

_SELECTS = re.compile(
    r"(?<!python) -[km]|--(?:ignore|deselect|splits|group|shard|test-group|tag|exclude-tag|lf\b)"
)


def leaves_tests_out(wanted: Recipe, plain: Guess) -> bool:
    files = [posixpath.join(plain.recipe.directory, name) for name in plain.test_files]

    def below(word: str) -> set[str]:
        path = word.strip("'\"").partition("::")[0].partition("*")[0].removesuffix(".py")
        dotted = path if path.startswith(".") else path.replace(".", "/")
        start = posixpath.normpath(posixpath.join(wanted.directory, dotted))
        return {name for name in files if start == "." or name.startswith(start)}

    named = set[str]().union(*map(below, wanted.test.split()[1:100]))
    return bool(_SELECTS.search(wanted.test)) or "::" in wanted.test or 0 < len(named) < len(files)
