"""Setup commands that put chosen versions into an environment."""

import shlex

from selfdebug.bot.repair.drift.installed import Versions, as_pins

RELEASES_FILE = '"$VIRTUAL_ENV/share/selfdebug-releases"'
# A lone module's bytecode outlives it, and passes for that of a successor of equal size and second.
_DROP_BYTECODE = 'rm -rf "$VIRTUAL_ENV"/lib/*/site-packages/__pycache__'


def installing(versions: Versions, *, with_dependencies: bool = False) -> tuple[str, ...]:
    """It takes what can be had: a log's list may contradict itself, or name a withdrawn release."""
    if not versions:
        return ()
    pins = shlex.join(as_pins(versions))
    together = f"uv pip install {'' if with_dependencies else '--no-deps '}{pins}"
    each = f'for pin in {pins}; do uv pip install --no-deps "$pin" || true; done'
    return (f"{together} || {each}; {_DROP_BYTECODE}",)


def listing_releases(name: str) -> str:
    """Only an install reaches the index, so it leaves the answer where tests can read it."""
    ask = f"python -I -m pip index versions {shlex.quote(name)}"
    return f'mkdir -p "$VIRTUAL_ENV/share" && {{ {ask} > {RELEASES_FILE} || true; }}'
