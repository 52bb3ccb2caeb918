"""Wraps a test command's output in what a hosted runner logs around it."""

from datetime import UTC, datetime, timedelta

WORKSPACE = "/home/runner/work/{name}/{name}"


def runner_log(
    output,
    *,
    command="python -m pytest",
    python="3.11",
    install=None,
    exit_code=1,
    repo="acme/project",
    sha="0" * 40,
    branch="main",
    merge=None,
    started=datetime(2026, 1, 1, tzinfo=UTC),
):
    """For a pull request, `merge` is (number, head sha, base sha) and `sha` the merge commit.

    `python=None` leaves out setup-python, and `exit_code=None` is a cancelled job.
    """
    variables = {"pythonLocation": _python_home(python)} if python else {}
    lines = [
        "Current runner version: '2.330.0'",
        *_group("Runner Image", "Image: ubuntu-24.04"),
        *_checkout(repo, sha, branch, merge),
        *(_setup_python(python) if python else []),
        *(_run(install, variables) if install else []),
        *_run(command, variables),
        *output.removesuffix("\n").split("\n"),
        *_ending(exit_code),
        "Post job cleanup.",
        "[command]/usr/bin/git version",
        "Cleaning up orphan processes",
    ]
    stamped = (
        f"{started + timedelta(milliseconds=at):%Y-%m-%dT%H:%M:%S.%f}0Z {line}\n"
        for at, line in enumerate(lines)
    )
    return "\ufeff" + "".join(stamped)


def _group(title, *lines):
    return [f"##[group]{title}", *lines, "##[endgroup]"]


def _checkout(repo, sha, branch, merge):
    git = "[command]/usr/bin/git"
    if merge:
        number, head, base = merge
        ref = target = f"refs/remotes/pull/{number}/merge"
        result = f"HEAD is now at {sha[:7]} Merge {head} into {base}"
    else:
        ref = f"refs/remotes/origin/{branch}"
        target, result = f"-B {branch} {ref}", f"Switched to a new branch '{branch}'"
    fetch = f"{git} -c protocol.version=2 fetch --no-tags --prune --depth=1 origin +{sha}:{ref}"
    workspace = WORKSPACE.format(name=repo.partition("/")[2])
    return [
        *_group("Run actions/checkout@v6", "with:", f"  repository: {repo}", "  token: ***"),
        f"Syncing repository: {repo}",
        *_group("Getting Git version info", f"Working directory is '{workspace}'"),
        *_group("Fetching the repository", fetch),
        *_group("Checking out the ref", f"{git} checkout --progress --force {target}", result),
        f"{git} log -1 --format=%H",
        sha,
    ]


def _full_version(python):
    return python if python.count(".") > 1 else f"{python}.9"


def _python_home(python):
    return f"/opt/hostedtoolcache/Python/{_full_version(python)}/x64"


def _setup_python(python):
    return [
        *_group("Run actions/setup-python@v6", "with:", f"  python-version: {python}"),
        *_group("Installed versions", f"Successfully set up CPython ({_full_version(python)})"),
    ]


def _run(script, variables):
    lines = script.strip().split("\n")
    env = ["env:", *(f"  {name}: {value}" for name, value in variables.items())]
    echoed = [f"\x1b[36;1m{line}\x1b[0m" for line in lines]
    shell = "shell: /usr/bin/bash -e {0}"
    return _group(f"Run {lines[0]}", *echoed, shell, *(env if variables else []))


def _ending(exit_code):
    if exit_code is None:
        return ["##[error]The operation was canceled."]
    return [f"##[error]Process completed with exit code {exit_code}."] if exit_code else []
