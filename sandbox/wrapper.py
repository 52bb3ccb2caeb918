"""The shell around a test command, which lets it run as it does in the user's checkout."""

import re

_ONE_RUNNER = re.compile(
    r"(?:PYTHONHASHSEED=\d+ )?(?:python[\d.]* -m (?:pytest|unittest|doctest)|pytest)\b[^;&|\n]*"
)

_RUN = 'command -v bash >/dev/null && exec bash -c "$1"; exec sh -c "$1"'

# Makefiles and scripts name the checkout's virtual environment, which is not part of the tree.
_LINK_VENV = """
for name in .venv venv; do [ -e $name ] || ln -s "$VIRTUAL_ENV" $name; done 2>/dev/null
"""

# `PYTHONPATH=src pytest`, in the command or in a Makefile, would drop the reporter.
# So stand-ins for the usual programs put it back, and then give way to the real ones.
# `uv run X` and its like would install, which takes a network; their stand-ins just run X.
_STAND_INS = r"""
if shims=$(mktemp -d); then
  for name in python python3 pytest py.test coverage; do
    command -v $name >/dev/null && printf '%s\n' '#!/bin/sh' "tools='$2'" \
      'PATH=${PATH%%"${0%/*}":*}${PATH#*"${0%/*}":}' \
      'case ":$PYTHONPATH:" in *":$tools:"*) ;; *)' \
      '  export PYTHONPATH="$tools${PYTHONPATH:+:$PYTHONPATH}"; esac' \
      'exec "${0##*/}" "$@"' >"$shims/$name"
  done
  for name in uv poetry pdm pipenv; do
    printf '%s\n' '#!/bin/sh' \
      '[ "$1" = run ] || { PATH=${PATH%%"${0%/*}":*}${PATH#*"${0%/*}":}; exec "${0##*/}" "$@"; }' \
      'while shift; do case $1 in' \
      '  -m | *.py) exec python "$@" ;;' \
      '  --directory) cd "$2" && shift ;;' \
      '  -p | --python | --with | --with-requirements | --extra | --group) shift ;;' \
      '  --only-group | --no-group | --project | --package | --env-file) shift ;;' \
      '  -*) ;;' \
      '  *) exec "$@" ;;' \
      'esac; done' >"$shims/$name"
  done
  chmod -R u+x "$shims" && PATH=$shims:$PATH
fi
"""


def wrapped(command: str, tools: str) -> list[str]:
    """A command that is plainly one runner needs no help, and starts sooner without it."""
    script = _RUN if _ONE_RUNNER.fullmatch(command.strip()) else _LINK_VENV + _STAND_INS + _RUN
    return ["sh", "-c", script, "sh", command, tools]
