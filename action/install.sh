#!/usr/bin/env bash
# Installs selfdebug under RUNNER_TEMP, leaving the job's PATH, Python and workspace as they are.
# Step outputs: `python`, which can import selfdebug, and `folder`, an empty one for the results.
set -euo pipefail

SOURCE=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
ROOT=$RUNNER_TEMP/selfdebug
VENV=$ROOT/venv

fail() {
  echo "::error title=selfdebug::$1"
  exit 1
}

# An installer learns how to reach an index, and nothing else: no secret of the job's, and no
# setting that was meant for the job's own Python.
forget_the_job() {
  local name
  for name in $(compgen -e); do
    case $name in
      PATH | HOME | LANG | LC_ALL | LD_LIBRARY_PATH | XDG_CONFIG_HOME | PYENV_ROOT) ;;
      *_PROXY | *_proxy | SSL_CERT_FILE | SSL_CERT_DIR | REQUESTS_CA_BUNDLE) ;;
      PIP_INDEX_URL | PIP_CONFIG_FILE | PIP_CERT | PIP_TRUSTED_HOST | PIP_CACHE_DIR) ;;
      UV_DEFAULT_INDEX | UV_INDEX_URL | UV_INSECURE_HOST | UV_NATIVE_TLS | UV_SYSTEM_CERTS) ;;
      UV_CACHE_DIR | UV_PYTHON_INSTALL_MIRROR | UV_PYTHON_DOWNLOADS) ;;
      *) export -n "${name?}" ;;
    esac
  done
  export TMPDIR=$ROOT UV_PYTHON_INSTALL_DIR=$ROOT/pythons
  # A company's own certificate authority is in the system's store, which uv reads only if told to.
  export UV_SYSTEM_CERTS=${UV_SYSTEM_CERTS:-true}
  export UV_CACHE_DIR=${UV_CACHE_DIR:-$ROOT/downloads} PIP_CACHE_DIR=${PIP_CACHE_DIR:-$ROOT/pip}
}

# Prints the first interpreter on which this Python code succeeds.
first_python() {
  local python
  for python in python3 python3.12 python3.13 python3.11 python3.14 python \
    "${RUNNER_TOOL_CACHE:-$ROOT}"/Python/3.*/*/bin/python3; do
    if "$python" -I -c "import sys; $1; print(sys.executable)" 2>/dev/null; then
      return
    fi
  done
  return 1
}

find_uv() {
  local python pin
  if uv --version >/dev/null 2>&1; then
    command -v uv
    return
  fi
  pin=$(grep '^uv==' "$SOURCE/requirements.txt")
  if ! python=$(first_python "import pip"); then
    python=$(first_python "import ensurepip") && "$python" -I -m venv "$ROOT/seed" >&2 || return
    python=$ROOT/seed/bin/python
  fi
  "$python" -I -m pip install --quiet --disable-pip-version-check --no-input --only-binary=:all: \
    --upgrade --target "$ROOT/uv" "$pin" >&2 && echo "$ROOT/uv/bin/uv"
}

# uv does not read pip's settings, and a company's mirror is often named only there.
follow_pip_index() {
  local index=${PIP_INDEX_URL:-} python
  if [[ -n ${UV_DEFAULT_INDEX:-}${UV_INDEX_URL:-} ]]; then
    return
  fi
  if [[ -z $index ]] && python=$(first_python "import pip"); then
    index=$("$python" -I -m pip config list | sed -En "s/^(global|install)\.index-url='(.*)'$/\2/p" |
      tail -n 1) || true
  fi
  if [[ -n $index ]]; then
    export UV_INDEX_URL=$index
  fi
}

install() {
  local uv python packages
  uv=$(find_uv) ||
    fail "Could not get uv; put a Python with pip, or uv, on PATH, and let it reach a package index."
  follow_pip_index
  # Given a version and not a path, uv downloads that Python.
  python=$(first_python "sys.version_info >= (3, 11) or sys.exit(1)") || python=3.12
  rm -rf "$VENV"
  "$uv" venv --quiet --python "$python" "$VENV" ||
    fail "Found no Python 3.11 or later, and could not download one; install one on the runner."
  "$uv" pip install --quiet --python "$VENV/bin/python" --no-deps --only-binary :all: \
    --requirement "$SOURCE/requirements.txt" ||
    fail "Could not install the dependencies; set UV_DEFAULT_INDEX to an index that has them."
  # Building a wheel would write into the source, and run a build backend that is not pinned.
  packages=$(echo "$VENV"/lib/*/site-packages)
  mkdir "$packages/selfdebug"
  cp -R "$SOURCE/action" "$SOURCE/bot" "$SOURCE/sandbox" "$packages/selfdebug"
  echo "$SOURCE" >"$VENV/source"
}

if [[ ${RUNNER_OS:-} == Windows ]]; then
  fail "selfdebug does not run on Windows; add runner.os == 'Linux' to the step's condition."
fi
mkdir -p "$ROOT"
# Away from the workspace, whose uv.toml and .python-version are about another project.
cd "$ROOT"
if [[ $(cat "$VENV/source" 2>/dev/null) != "$SOURCE" ]]; then
  (
    forget_the_job
    install
  )
fi
{
  echo "python=$VENV/bin/python"
  echo "folder=$(mktemp -d "$ROOT/results-XXXXXXXX")"
} >>"$GITHUB_OUTPUT"
