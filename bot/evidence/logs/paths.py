"""Paths of the CI machine, as paths in the repository."""

import re

_INSTALLED = re.compile(r".*(?:site|dist)-packages/(?:[^/]+\.egg/)?")
WORKSPACE = re.compile(
    r"(?:/(?:home|Users)/runner/work|/__w|[A-Z]:/a|/home/travis/build)/(?!_)[^/\s]+/[^/\s:'\"]+"
    r"|/github/workspace"
)
RUNNER_PATH = re.compile(
    r"/(?:home|Users)/(?:runner|travis)|hostedtoolcache|/__[wt]/|/github/(?:home|workspace)"
    r"|/_work/|\b[A-Z]:[\\/]"
)
_TEST_FILE = re.compile(r"(?:^|/)(?:test[^/]*|[^/]*_tests?)\.py$")


def in_repository(path: str, root: str = "") -> str:
    path, root = path.replace("\\", "/"), root.replace("\\", "/").rstrip("/") + "/"
    if installed := _INSTALLED.match(path):
        return path[installed.end() :]
    if root != "/" and path.startswith(root):
        return path.removeprefix(root)
    workspace = WORKSPACE.match(path)
    return path[workspace.end() + 1 :] if workspace else path


def is_test_file(path: str) -> bool:
    return bool(_TEST_FILE.search(path))
