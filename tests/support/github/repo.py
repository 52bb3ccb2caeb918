"""One repository, and what people do to it."""

import functools
from pathlib import Path
from textwrap import dedent

from tests.support.github import ci, events, reviews
from tests.support.github.model import MAINTAINER, Pull, Settings
from tests.support.github.store import NO_COMMIT, Store
from tests.support.github.tracker import Tracker
from tests.support.repos import git


def _locked(method):
    @functools.wraps(method)
    def locked(self, *args, **options):
        with self.github.lock:
            return method(self, *args, **options)

    return locked


class Repo:
    def __init__(self, github, full_name, source, private):
        self.github = github
        self.id = github.new_id()
        self.full_name = full_name
        self.owner, self.name = full_name.split("/")
        self.private = private
        self.parent = None
        self.created_at = self.pushed_at = github.clock.now()
        self.settings = Settings()
        self.collaborators = {MAINTAINER: "write", self.owner: "admin"}
        """Login to admin, maintain, write, triage or read."""
        self.url = f"{github.api_url}/repos/{full_name}"
        self.html_url = f"{github.server_url}/{full_name}"
        self.clone_url = f"{self.html_url}.git"
        self.git_dir = github.folder / f"{full_name}.git"
        self.tracker = Tracker(self)
        self.runs = []
        self._fill(source)

    def __repr__(self):
        return f"<Repo {self.full_name}>"

    def _fill(self, source):
        folder = None if isinstance(source, dict) else Path(source).resolve()
        has_history = folder and ((folder / ".git").exists() or (folder / "objects").is_dir())
        checked_out = has_history and git(folder, "branch", "--show-current")
        self.default_branch = checked_out or "main"
        self.store = Store(self.git_dir, self.default_branch)
        if has_history:
            detached = [] if checked_out else ["+HEAD:refs/heads/main"]
            branches = detached or ["refs/heads/*:refs/heads/*"]
            self.store.fetch(folder, *branches, "refs/tags/*:refs/tags/*")
        elif folder:
            paths = [path for path in folder.rglob("*") if path.is_file()]
            files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
            self.push("main", files, message="Start")
        else:
            self.push("main", source, message="Start")

    @property
    def pulls(self):
        return self.tracker.pulls

    @property
    def issues(self):
        return [item for item in self.tracker.items if not isinstance(item, Pull)]

    @property
    def branches(self):
        return [ref.removeprefix("refs/heads/") for ref in self.store.refs("refs/heads/")]

    def head(self, branch=None):
        """The branch's commit, or None if there is no such branch."""
        return self.store.refs().get(f"refs/heads/{branch or self.default_branch}")

    def read(self, ref, path):
        return self.store.blob(f"{ref}:{path}").decode()

    def log(self, ref=None):
        """The commits of a ref, or of a range such as main..topic, newest first."""
        return self.store.log(ref or self.default_branch, "--")

    def role(self, login):
        return self.collaborators.get(login, "none" if self.private else "read")

    def clone(self, folder, branch=None, depth=None):
        """A working copy whose origin is `clone_url`, with no credential in it."""
        folder = Path(folder).resolve()
        options = ["--branch", branch or self.default_branch]
        options += [f"--depth={depth}"] if depth else []
        git(self.git_dir, "clone", "--quiet", *options, self.git_dir.as_uri(), str(folder))
        git(folder, "remote", "set-url", "origin", self.clone_url)
        return folder

    @_locked
    def push(self, branch, files, author=MAINTAINER, start=None, message="Change"):
        """Commits on top of `start`, else of the branch, else of the default branch.

        Text is dedented, bytes are kept as they are, and None deletes.
        """
        parent = self.store.resolve(start) if start else self.head(branch) or self.head()
        assert parent or not start, f"{start} is no commit of {self.full_name}"
        existing = self.store.entries(parent, "-r") if parent else []
        modes = {entry.path: entry.mode for entry in existing}
        entries = []
        for path, content in files.items():
            if content is None:
                entries.append(("0", NO_COMMIT, path))
                continue
            data = content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode()
            entries.append((modes.get(path, "100644"), self.store.write_blob(data), path))
        tree = self.store.write_tree(parent, entries)
        parents = [parent] if parent else []
        sha = self.store.write_commit(tree, parents, message + "\n", self.github.identity(author))
        self.move(f"refs/heads/{branch}", sha, author)
        return sha

    @_locked
    def delete_branch(self, branch, by=MAINTAINER):
        self.move(f"refs/heads/{branch}", None, by)

    @_locked
    def prune(self):
        """Forgets what no ref reaches, such as the trial merges of earlier runs."""
        self.store.run("gc", "--quiet", "--prune=now")

    def move(self, ref, sha, actor):
        self.store.set_ref(ref, sha)
        self.refs_moved(actor)

    def refs_moved(self, actor):
        self.pushed_at = self.github.clock.now()
        for repo in filter(None, (self, self.parent)):
            for pull in repo.pulls:
                if pull.state == "open":
                    repo.tracker.follow_branches(pull, actor)

    @_locked
    def fork(self, owner):
        fork = self.github.create_repo(f"{owner}/{self.name}", self.git_dir, self.private)
        fork.parent, fork.collaborators = self, {owner: "admin"}
        return fork

    @_locked
    def open_issue(self, title="Something is wrong", body=None, author=MAINTAINER, labels=()):
        issue = self.tracker.open_issue(author, title, body)
        self.tracker.add_labels(issue, labels, author)
        return issue

    @_locked
    def open_pull(
        self, head, base=None, *, title="A change", body=None, author=None, draft=False, fork=None
    ):
        """For a fork's branch, give `fork`, or `head` as OWNER:BRANCH."""
        head_repo, head = (fork, head) if fork else self.locate(head)
        author = author or (MAINTAINER if head_repo in (self, None) else head_repo.owner)
        base = base or self.default_branch
        return self.tracker.open_pull(
            author, title, body, head_repo=head_repo, head=head, base=base, draft=draft
        )

    def locate(self, head):
        """The repo (None if there is none) and branch that BRANCH or OWNER:BRANCH names."""
        owner, _, branch = head.rpartition(":")
        return self.github.repos.get(f"{owner or self.owner}/{self.name}".lower()), branch

    @_locked
    def close(self, number, by=MAINTAINER):
        self.tracker.set_state(self.tracker.find(number), "closed", by)

    @_locked
    def reopen(self, number, by=MAINTAINER):
        self.tracker.set_state(self.tracker.find(number), "open", by)

    @_locked
    def merge(self, number, by=MAINTAINER, squash=False):
        """Merges a pull request, which closes the issues that its body says it closes."""
        pull = self.tracker.find(number)
        assert pull.state == "open" and pull.merge_sha, f"#{pull.number} cannot be merged"
        parents = [pull.base_sha] if squash else [pull.base_sha, pull.head_sha]
        tree = self.store.commit(pull.merge_sha).tree
        people = self.github.identity(by), self.github.web_identity()
        message = f"{pull.title} (#{pull.number})\n"
        sha = self.store.write_commit(tree, parents, message, *people, signed=True)
        self.tracker.mark_merged(pull, sha, by)
        self.move(f"refs/heads/{pull.base}", sha, by)
        return sha

    @_locked
    def fail_ci(self, output=None, **options):
        """Ends a workflow run; `ci.finish_run` has the options. The run is `repo.runs[-1]`."""
        return events.workflow_run(self, ci.finish_run(self, output, **options))

    @_locked
    def comment(self, number, body, author=MAINTAINER):
        comment = self.tracker.comment(self.tracker.find(number), author, body)
        return events.issue_comment(self, comment, "created", author)

    @_locked
    def edit_comment(self, comment, body, by=None):
        self.tracker.edit_comment(comment, body)
        return events.issue_comment(self, comment, "edited", by or comment.author)

    @_locked
    def review_comment(self, number, body, author=MAINTAINER, path=None, line=None, reply_to=None):
        """By default on the first line of the diff; `reply_to` is a comment's id."""
        pull = self.tracker.find(number)
        if reply_to:
            comment = reviews.reply(self.tracker, pull, author, reply_to, body)
            return events.review_comment(self, comment)
        patches = {change.path: change.patch for change in self.tracker.changes(pull)}
        path = path or next(iter(patches))
        line = line or next(at for side, at in reviews.places(patches[path]) if side == "RIGHT")
        draft = {"path": path, "line": line, "body": body}
        [comment] = reviews.review(self.tracker, pull, author, drafts=[draft]).comments
        return events.review_comment(self, comment)

    @_locked
    def review(self, number, drafts, author=MAINTAINER):
        """Submits one review, and gives an event for each draft: a dict of path, line and body."""
        made = reviews.review(self.tracker, self.tracker.find(number), author, drafts=drafts)
        return [events.review_comment(self, comment) for comment in made.comments]

    @_locked
    def retarget(self, number, base, by=MAINTAINER):
        """As GitHub does when a pull request's base is merged and deleted."""
        self.tracker.find(number).base = base
        self.refs_moved(by)

    @_locked
    def label(self, number, name, by=MAINTAINER):
        issue = self.tracker.find(number)
        self.tracker.add_labels(issue, [name], by)
        return events.labeled(self, issue, name, by)

    @_locked
    def pull_event(self, number, action, by=MAINTAINER):
        """Tells of what `close`, `merge`, `reopen` or `push` has done, and changes nothing."""
        return events.pull_request(self, self.tracker.find(number), action, by)

    def schedule(self, cron="17 3 * * *"):
        return events.schedule(self, cron)

    def dispatch(self, inputs=None, by=MAINTAINER, workflow=".github/workflows/selfdebug.yml"):
        return events.dispatch(self, inputs or {}, by, workflow)
