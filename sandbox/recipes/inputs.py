"""The files that setup commands may read, so that a change to one leads to a new install."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from selfdebug.sandbox.recipes.folder import Folder

MAX_FOLDERS = 20
MAX_WORDS = 200
_DECIDES_INSTALL = re.compile(
    r"/(?:pyproject\.toml|setup\.(?:py|cfg)|Pipfile|Makefile)$|\.lock$|requirements|constraints"
)


def inputs_of(folder: Folder, setup: Sequence[str]) -> Iterator[str]:
    """From the repo's root. A command may change folder, or install a folder of the repo."""
    words = [word for command in setup for word in re.split(r"[\s'\";=&|<\[]+", command) if word]
    words = list(dict.fromkeys(words))[:MAX_WORDS]
    places = [".", *filter(folder.is_dir, words)][:MAX_FOLDERS] if setup else []
    for place in places:
        listed = (name for name in folder.names(place) if _DECIDES_INSTALL.search(f"/{name}"))
        named = (posixpath.join(place, word) for word in words)
        yield from map(folder.shown, filter(folder.is_file, (*listed, *named)))
