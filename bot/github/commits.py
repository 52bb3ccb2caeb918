"""Makes commits and merges, with no working tree and without running repo code."""

import base64
import hashlib
from dataclasses import dataclass, replace

from selfdebug.bot.config import Config
from selfdebug.bot.errors import EnvironmentFault, GitHubError
from selfdebug.bot.git import Git, GitError
from selfdebug.bot.github import markdown
from selfdebug.bot.github.client import GitHubClient, Json
from selfdebug.bot.github.errors import one_line
from selfdebug.bot.github.markers import fingerprint_of
from selfdebug.bot.github.remote import Remote
from selfdebug.bot.records.run import RunRecord

# Merges that come out the same, hash and all, wherever and whenever they are made.

_DEPTHS = (50, 1000, 2**31 - 1)


@dataclass(frozen=True)
class Merge:
    """The two commits whose merge CI tested for a pull request."""

    head: str
    base: str


@dataclass(frozen=True)
class Conflict:
    message: str


@dataclass(frozen=True)
class Identity:
    name: str
    email: str


SELFDEBUG = Identity("selfdebug", "selfdebug@users.noreply.github.com")


def make_commit(
    git: Git, tree: str, parents: tuple[str, ...], message: str, author: Identity, time: int
) -> str:
    who = {"NAME": author.name, "EMAIL": author.email, "DATE": f"@{time} +0000"}
    env = {f"GIT_{role}_{key}": who[key] for role in ("AUTHOR", "COMMITTER") for key in who}
    flags = [word for parent in parents for word in ("-p", parent)]
    return git.with_env(**env).text(
        "commit-tree", "--no-gpg-sign", *flags, tree, stdin=message.encode()
    )


def merge_commit(remote: Remote, merge: Merge) -> str | Conflict:
    """The merge, or just the head if that contains the base."""
    ancestor = common_ancestor(remote, merge.head, merge.base)
    if ancestor == merge.base:
        return merge.head
    tree = merged_tree(remote.git, merge.head, merge.base) if ancestor else ""
    if not tree:
        problem = "conflicts" if ancestor else "shares no history"
        return Conflict(
            f"{merge.head[:7]} {problem} with its base {merge.base[:7]}; update the branch first"
        )
    times = remote.git.text(
        "log", "--no-walk", "--no-show-signature", "--format=%ct", merge.head, merge.base
    )
    message = f"Merge {merge.base} into {merge.head}\n"
    parents = (merge.head, merge.base)
    return make_commit(remote.git, tree, parents, message, SELFDEBUG, max(map(int, times.split())))


def common_ancestor(remote: Remote, one: str, other: str) -> str:
    """Fetches as much history as it takes to be sure. Empty if there is none."""
    remote.fetch(one, other, depth=_DEPTHS[0])
    for depth in _DEPTHS:
        if _sees_whole_fork(remote.git, one, other):
            break
        remote.talk(
            "fetch", "--quiet", "--no-tags", f"--depth={depth}", "--", remote.url, one, other
        )
    return remote.git.maybe("merge-base", one, other)


def merged_tree(git: Git, one: str, other: str) -> str:
    """Empty if they conflict."""
    try:
        return git.text("merge-tree", "--write-tree", "--no-messages", one, other)
    except GitError as error:
        if "usage:" in error.stderr:
            raise EnvironmentFault("merging needs git 2.38 or later; upgrade git") from error
        if error.stderr.strip():
            raise
        return ""


def _sees_whole_fork(git: Git, one: str, other: str) -> bool:
    """History cut off on either side could hide a nearer ancestor than the one in view."""
    shallow = git.folder / ".git" / "shallow"
    cut_off = set(shallow.read_text().split()) if shallow.exists() else set()
    return cut_off.isdisjoint(git.text("rev-list", f"{one}...{other}").split())


# Turns a run record into a commit, with no working tree and without running repo code.

MAX_PATCH_BYTES = 10 * 1024 * 1024
_MAX_DIFF = 100_000
_TRAILER = "Selfdebug-Fingerprint: "
_ABSENT, _SUBMODULE = "000000", "160000"
_FILE_MODES = {_ABSENT, "100644", "100755"}


@dataclass(frozen=True)
class Commit:
    sha: str
    tree: str
    parents: tuple[str, ...]
    message: str

    @property
    def is_sealed(self) -> bool:
        """Whether this commit, and all that its branch adds below it, is our work alone.

        The seal covers the tree and the parents, so it does not survive an amend or a rebase,
        though both keep the author. We never seal a commit on top of someone else's.
        """
        return _seal(self.tree, self.parents) in self.message.split("\n")

    @property
    def is_a_fix(self) -> bool:
        """Whether it began as a commit of ours, on whatever branch."""
        return f"\n{_TRAILER}" in self.message


@dataclass(frozen=True)
class Change:
    path: str
    old_mode: str
    mode: str
    blob: str


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A commit that is yet to be made, here or through the API."""

    tree: str
    parent: str
    text: str
    trailers: tuple[str, ...]
    sealed: bool
    author: Identity
    time: int

    @property
    def message(self) -> str:
        seal = [_seal(self.tree, (self.parent,))] if self.sealed else []
        return "\n".join([self.text, "", *seal, *self.trailers, ""])

    def make(self, git: Git) -> str:
        return make_commit(git, self.tree, (self.parent,), self.message, self.author, self.time)


def read_commit(git: Git, sha: str) -> Commit:
    """From the object itself, which names its parents even where history is cut off."""
    head, _, message = git.run("cat-file", "commit", sha).decode(errors="replace").partition("\n\n")
    fields = [line.partition(" ") for line in head.split("\n")]
    parents = tuple(value for name, _, value in fields if name == "parent")
    return Commit(sha, fields[0][2], parents, message)


def is_sealed(remote: Remote, sha: str) -> bool:
    remote.fetch(sha)
    return read_commit(remote.git, sha).is_sealed


def diff_between(remote: Remote, old: str, new: str) -> str:
    """For reading, and cut short if it is long."""
    remote.fetch(old, new)
    diff = remote.git.run("diff", "--no-color", "--no-ext-diff", "--no-textconv", old, new)
    return diff[:_MAX_DIFF].decode(errors="replace")


def patched_tree(git: Git, parent: str, record: RunRecord) -> str:
    """Raises GitError if the patch does not apply."""
    patch = record.tested_patch.encode(errors="surrogateescape")
    if len(patch) > MAX_PATCH_BYTES:
        raise GitHubError(f"the patch is over {MAX_PATCH_BYTES >> 20} MiB; apply it by hand")
    git.run("read-tree", parent)
    git.run("apply", "--cached", "--whitespace=nowarn", "-", stdin=patch)
    return git.text("write-tree")


def proven_tree(git: Git, parent: str, record: RunRecord) -> str:
    """Applies the patch. The record may come from a job that ran repo code, so it is checked."""
    try:
        tree = patched_tree(git, parent, record)
    except GitError as error:
        raise GitHubError(
            f"the patch does not apply to {parent[:7]} ({one_line(str(error))}); repair it again"
        ) from error
    for change in changes(git, parent, tree):
        parts = change.path.casefold().split("/")
        protected = parts[0] == ".github" or not {".git", ".gitmodules"}.isdisjoint(parts)
        if protected or not {change.old_mode, change.mode} <= _FILE_MODES:
            raise GitHubError(
                f"the patch changes {one_line(change.path)}, but selfdebug publishes no change to "
                ".github, .git, a link or a submodule; review it and apply it by hand"
            )
    if record.proof is None or tree != record.proof.tree:
        remedy = "commit or ignore the untracked files, push, and " if record.uncommitted else ""
        raise GitHubError(
            f"{parent[:7]} with the patch is not the tree that was tested; {remedy}repair it again"
        )
    return tree


def changes(git: Git, old: str, new: str) -> list[Change]:
    entries = git.entries("diff-tree", "-r", "-z", "--no-renames", old, new)
    rows = zip((entry[1:].split() for entry in entries[::2]), entries[1::2], strict=True)
    return [Change(path, fields[0], fields[1], fields[3]) for fields, path in rows]


def fill(template: str, record: RunRecord) -> str:
    """The template is the maintainer's, and may say what it likes. Its fields are untrusted."""
    test = record.proof.tests[0] if record.proof and record.proof.tests else "the failing tests"
    return template.format(
        title=markdown.title(record.title.strip() or f"Fix {test}"),
        test=markdown.title(test),
        fingerprint=markdown.title(fingerprint_of(record)),
    ).strip()


def draft_commit(
    record: RunRecord, config: Config, tree: str, parent: str, author: Identity, *, sealed: bool
) -> Draft:
    paragraphs = (fill(config.pull_request.commit, record), markdown.plain(record.explanation))
    trailers = [_TRAILER + markdown.title(fingerprint_of(record))]
    if config.pull_request.sign_off:
        trailers.append(f"Signed-off-by: {author.name} <{author.email}>")
    return Draft(
        tree=tree,
        parent=parent,
        text="\n\n".join(filter(None, paragraphs)),
        trailers=tuple(trailers),
        sealed=sealed,
        author=author,
        # Not the clock: publishing the same record again makes the very same commit.
        time=int(record.started.timestamp()),
    )


def identity_of(client: GitHubClient) -> Identity:
    """The token's account, at the address by which GitHub knows its commits."""
    account = client.account
    if not account.login:
        return SELFDEBUG
    number = account.id or (client.find(f"/users/{account.login}") or {}).get("id")
    mailbox = f"{number}+{account.login}" if number else account.login
    return Identity(account.login, f"{mailbox}@users.noreply.github.com")


def upload(remote: Remote, draft: Draft, *, parent_is_local: bool) -> tuple[Commit, bool]:
    """Makes the commit through the API. Also says whether GitHub signed it, as it does for bots."""
    local_parent = draft.parent
    if parent_is_local:
        merge = read_commit(remote.git, local_parent)
        _upload_tree(remote, merge.tree, merge.parents)
        made = _create(remote, "commits", _commit_fields(merge.message, merge.tree, merge.parents))
        draft = replace(draft, parent=made["sha"])
    _upload_tree(remote, draft.tree, (local_parent,))
    made = _create(remote, "commits", _commit_fields(draft.message, draft.tree, (draft.parent,)))
    signed = bool((made.get("verification") or {}).get("verified"))
    return Commit(made["sha"], draft.tree, (draft.parent,), draft.message), signed


def _commit_fields(message: str, tree: str, parents: tuple[str, ...]) -> Json:
    # GitHub signs only a commit that names no author and no committer.
    return {"message": message, "tree": tree, "parents": list(parents)}


def _upload_tree(remote: Remote, tree: str, parents: tuple[str, ...]) -> None:
    git = remote.git
    new = {change.path for change in changes(git, parents[-1], tree)}
    entries = []
    # Removals go first, since a file may give its name to a folder.
    for change in sorted(changes(git, parents[0], tree), key=lambda each: each.mode != _ABSENT):
        removed = change.mode == _ABSENT
        mode = change.old_mode if removed else change.mode
        if change.path in new and not removed and mode != _SUBMODULE:
            content = base64.b64encode(git.run("cat-file", "blob", change.blob)).decode()
            _create(remote, "blobs", {"content": content, "encoding": "base64"})
        kind = "commit" if mode == _SUBMODULE else "blob"
        sha = None if removed else change.blob
        entries.append({"path": change.path, "mode": mode, "type": kind, "sha": sha})
    if not entries:
        return
    base_tree = read_commit(git, parents[0]).tree
    if _create(remote, "trees", {"base_tree": base_tree, "tree": entries})["sha"] != tree:
        raise GitHubError("GitHub built another tree than was tested; apply the patch by hand")


def _create(remote: Remote, kind: str, fields: Json) -> Json:
    # An object that no branch reaches harms nothing, so a second one is no double.
    made: Json = remote.client.write(
        "POST", f"/repos/{remote.repo}/git/{kind}", fields, repeatable=True
    )
    return made


def _seal(tree: str, parents: tuple[str, ...]) -> str:
    digest = hashlib.sha256(" ".join((tree, *parents)).encode()).hexdigest()
    return f"Selfdebug-Seal: {digest[:16]}"
