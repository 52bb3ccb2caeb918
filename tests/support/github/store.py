"""A bare git repo, and the plumbing that GitHub's features need of it."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

NO_COMMIT = "0" * 40
SIGNATURE = "-----BEGIN PGP SIGNATURE-----\n\nc3RhbmQtaW4=\n-----END PGP SIGNATURE-----"
CONFIG = """\
[uploadpack]
allowAnySHA1InWant = true
allowFilter = true
[receive]
hideRefs = refs/pull
autogc = false
[http]
receivepack = true
[maintenance]
auto = false
[core]
fsync = none
quotePath = false
"""
STATUSES = {"A": "added", "D": "removed", "M": "modified", "T": "changed"}


class GitFailed(Exception):
    pass


@dataclass(frozen=True)
class Identity:
    name: str
    email: str
    date: datetime

    def __str__(self):
        return f"{self.name} <{self.email}> {int(self.date.timestamp())} +0000"


@dataclass(frozen=True)
class Commit:
    sha: str
    tree: str
    parents: list[str]
    author: Identity
    committer: Identity
    message: str
    verified: bool


@dataclass(frozen=True)
class Entry:
    mode: str
    type: str
    sha: str
    path: str


@dataclass(frozen=True)
class Change:
    path: str
    status: str
    sha: str
    patch: str
    """From the first hunk on; empty for a binary file."""

    def count(self, sign):
        return sum(line.startswith(sign) for line in self.patch.split("\n"))


def git_env(**extra):
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_LITERAL_PATHSPECS": "1",
        **extra,
    }


class Store:
    def __init__(self, folder, default_branch):
        self.folder = folder
        folder.mkdir(parents=True)
        self.run("init", "--bare", "--template=", f"--initial-branch={default_branch}")
        with (folder / "config").open("a") as config:
            config.write(CONFIG)

    def run(self, *args, stdin=b"", **env):
        env = git_env(GIT_DIR=str(self.folder), **env)
        done = subprocess.run(
            ["git", *args], cwd=self.folder, env=env, input=stdin, capture_output=True
        )
        if done.returncode:
            raise GitFailed(f"git {args[0]}: {done.stderr.decode(errors='replace')}")
        return done.stdout

    def text(self, *args, **options):
        return self.run(*args, **options).decode(errors="replace").strip()

    def maybe(self, *args):
        try:
            return self.text(*args)
        except GitFailed:
            return None

    def refs(self, prefix="refs/"):
        lines = self.text("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        return dict(line.split(" ") for line in lines if line.startswith(prefix))

    def resolve(self, name, kind="commit"):
        return self.maybe("rev-parse", "--verify", "--end-of-options", f"{name}^{{{kind}}}")

    def kind(self, sha):
        return self.maybe("cat-file", "-t", sha) if re.fullmatch("[0-9a-f]{40}", sha) else None

    def set_ref(self, ref, sha):
        self.run("update-ref", *((ref, sha) if sha else ("-d", ref)))

    def fetch(self, source, *refspecs):
        self.run("fetch", "--quiet", "--no-tags", "--update-shallow", str(source), *refspecs)

    def merge_base(self, one, other):
        return self.maybe("merge-base", one, other)

    def contains(self, tip, commit):
        return self.merge_base(tip, commit) == commit

    def merged_tree(self, base, head):
        """None if the two conflict."""
        return self.maybe("merge-tree", "--write-tree", base, head)

    def write_blob(self, data):
        return self.text("hash-object", "-w", "--stdin", stdin=data)

    def blob(self, sha):
        return self.run("cat-file", "blob", sha)

    def entries(self, tree, *options):
        rows = os.fsdecode(self.run("ls-tree", "-z", tree, *options)).split("\0")[:-1]
        return [Entry(*row[: row.index("\t")].split(), row.split("\t", 1)[1]) for row in rows]

    def write_tree(self, base, entries):
        """Lays (mode, sha, path) over a tree; mode "0" deletes."""
        rows = "".join(f"{mode} {sha}\t{path}\0" for mode, sha, path in entries)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
            if base:
                self.run("read-tree", base, **index)
            self.run("update-index", "-z", "--index-info", stdin=os.fsencode(rows), **index)
            return self.text("write-tree", **index)

    def write_commit(self, tree, parents, message, author, committer=None, *, signed=False):
        lines = [f"tree {tree}", *(f"parent {parent}" for parent in parents)]
        lines += [f"author {author}", f"committer {committer or author}"]
        if signed:
            lines.append("gpgsig " + SIGNATURE.replace("\n", "\n "))
        raw = "\n".join([*lines, "", message]).encode()
        return self.text("hash-object", "-w", "-t", "commit", "--stdin", stdin=raw)

    def log(self, *selection):
        """Commits as `git rev-list` picks them, newest first."""
        records = self.run("rev-list", "--header", *selection).decode(errors="replace")
        return [_commit(record) for record in records.split("\0") if record]

    def commit(self, sha):
        return self.log("-1", sha)[0]

    def changes(self, old, new):
        old = old or self.text("mktree")
        raw = os.fsdecode(self.run("diff-tree", "-r", "-z", old, new)).split("\0")[:-1]
        changes = []
        for summary, path in zip(raw[::2], raw[1::2], strict=True):
            *_, before, after, status = summary.split()
            diff = self.run("diff-tree", "-p", old, new, "--", path).decode(errors="replace")
            _, mark, hunks = diff.removesuffix("\n").partition("\n@@")
            sha = before if status == "D" else after
            changes.append(Change(path, STATUSES[status], sha, mark[1:] + hunks))
        return changes


def _commit(record):
    header, _, message = record.partition("\n\n")
    sha, *lines = header.split("\n")
    fields = [line.partition(" ")[::2] for line in lines]
    named = dict(fields)
    return Commit(
        sha=sha,
        tree=named["tree"],
        parents=[value for key, value in fields if key == "parent"],
        author=_identity(named["author"]),
        committer=_identity(named["committer"]),
        message="\n".join(line[4:] for line in message.split("\n")).rstrip("\n"),
        verified=SIGNATURE.replace("\n", "\n ") in header,
    )


def _identity(line):
    name, email, seconds = re.fullmatch(r"(.*?) ?<(.*)> (\d+) \S+", line).groups()
    return Identity(name, email, datetime.fromtimestamp(int(seconds), UTC))
