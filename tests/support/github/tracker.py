"""A repo's issues and pull requests, and the rules that hold whoever changes them."""

import re

from tests.support.github import errors
from tests.support.github.errors import ApiError, first, invalid
from tests.support.github.model import Comment, Issue, IssueEvent, Label, Pull

CLOSING = re.compile(r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +#(\d+)", re.IGNORECASE)
CODE = re.compile(r"^(`{3,}).*?^\1|`[^`\n]+`", re.MULTILINE | re.DOTALL)


class Tracker:
    def __init__(self, repo):
        self.repo = repo
        self.github = repo.github
        self.items = []
        self.labels = {}

    def find(self, number):
        """By number; an issue or pull request stands for its own."""
        number = getattr(number, "number", number)
        return first(item for item in self.items if item.number == number)

    def post(self, author, body):
        """The fields that everything a person writes starts with."""
        self.github.user_id(author)
        now = self.github.clock.now()
        fields = {"id": self.github.new_id(), "author": author, "body": body}
        return fields | {"created_at": now, "updated_at": now}

    def touch(self, item, event=None, actor=None, label=None):
        item.updated_at = self.github.clock.now()
        if event:
            item.events.append(
                IssueEvent(self.github.new_id(), event, actor, item.updated_at, label)
            )

    def open_issue(self, author, title, body):
        if not self.repo.settings.has_issues:
            raise ApiError(410, "Issues has been disabled in this repository.")
        errors.check_text("Issue", title=title, body=body)
        issue = Issue(**self.post(author, body or None), number=len(self.items) + 1, title=title)
        self.items.append(issue)
        return issue

    def open_pull(self, author, title, body, *, head_repo, head, base, draft):
        errors.check_text("Issue", title=title, body=body)
        self._check_branches(head_repo, head, base)
        if draft and not self.repo.settings.allows_drafts:
            message = "Draft pull requests are not supported in this repository."
            raise invalid("PullRequest", message=message)
        pull = Pull(
            **self.post(author, body or None),
            number=len(self.items) + 1,
            title=title,
            head_repo=head_repo,
            head=head,
            base=base,
            draft=draft,
        )
        self.items.append(pull)
        self.follow_branches(pull, author)
        return pull

    def _check_branches(self, head_repo, head, base):
        base_sha, head_sha = self.repo.head(base), head_repo and head_repo.head(head)
        for name, sha in (("base", base_sha), ("head", head_sha)):
            if not sha:
                raise invalid("PullRequest", "invalid", field=name)
        same = (head_repo, head, base, "open")
        if any((pull.head_repo, pull.head, pull.base, pull.state) == same for pull in self.pulls):
            message = f"A pull request already exists for {head_repo.owner}:{head}."
            raise invalid("PullRequest", message=message)
        self._bring(head_repo, head_sha)
        fork_point = self.repo.store.merge_base(base_sha, head_sha)
        if fork_point == head_sha:
            raise invalid("PullRequest", message=f"No commits between {base} and {head}")
        if fork_point is None:
            message = f"The {head} branch has no history in common with {base}"
            raise invalid("PullRequest", message=message)

    @property
    def pulls(self):
        return [item for item in self.items if isinstance(item, Pull)]

    def _bring(self, source, sha):
        if source is not self.repo:
            self.repo.store.fetch(source.git_dir, sha)

    def follow_branches(self, pull, actor):
        """Brings an open pull request and its refs/pull up to date with its two branches."""
        store = self.repo.store
        head, base = pull.head_repo.head(pull.head), self.repo.head(pull.base)
        if (head, base) == (pull.head_sha, pull.base_sha):
            return
        if not head or not base:
            self.set_state(pull, "closed", actor)
            return
        head_moved = head != pull.head_sha
        if head_moved:
            self._bring(pull.head_repo, head)
            store.set_ref(f"refs/pull/{pull.number}/head", head)
            self.touch(pull)
        pull.head_sha = head
        if store.contains(base, head):
            if head_moved:
                self.set_state(pull, "closed", actor)
            else:
                self.mark_merged(pull, base, actor)
            return
        pull.base_sha, pull.mergeable_known = base, False
        tree = store.merged_tree(base, head)
        message = f"Merge {head} into {base}\n"
        people = self.github.identity(pull.author), self.github.web_identity()
        pull.merge_sha = tree and store.write_commit(
            tree, [base, head], message, *people, signed=True
        )
        store.set_ref(f"refs/pull/{pull.number}/merge", pull.merge_sha)

    def mark_merged(self, pull, sha, actor):
        pull.merged, pull.merge_sha = True, sha
        self.touch(pull, "merged", actor)
        self.set_state(pull, "closed", actor)
        if pull.base == self.repo.default_branch:
            named = {int(number) for number in CLOSING.findall(CODE.sub("", pull.body or ""))}
            for issue in self.repo.issues:
                if issue.number in named:
                    self.set_state(issue, "closed", actor)

    def set_state(self, item, state, actor, reason=None):
        if state == item.state:
            return
        is_pull, closing = isinstance(item, Pull), state == "closed"
        if is_pull and not closing:
            if item.merged or not item.head_repo.head(item.head):
                message = f"state cannot be changed. The {item.head} branch is merged or deleted."
                raise invalid("PullRequest", field="state", message=message)
            self._check_branches(item.head_repo, item.head, item.base)
        item.state = state
        self.touch(item, "closed" if closing else "reopened", actor)
        item.closed_at, item.closed_by = (item.updated_at, actor) if closing else (None, None)
        if not is_pull:
            item.state_reason = (reason or "completed") if closing else "reopened"
        elif closing:
            self.repo.store.set_ref(f"refs/pull/{item.number}/merge", None)
        else:
            item.base_sha = ""
            self.follow_branches(item, actor)

    def edit(self, item, actor, changes):
        title, body = changes.get("title") or item.title, changes.get("body", item.body)
        errors.check_text("Issue", title=title, body=body)
        self.set_state(item, changes.get("state", item.state), actor, changes.get("state_reason"))
        item.title, item.body = title, body or None
        self.touch(item)

    def comment(self, item, author, body):
        errors.check_comment("IssueComment", body)
        comment = Comment(**self.post(author, body), number=item.number)
        item.comments.append(comment)
        self.touch(item)
        return comment

    def edit_comment(self, comment, body):
        errors.check_comment("IssueComment", body)
        comment.earlier.append(comment.body)
        comment.body = body
        self.touch(comment)
        self.touch(self.find(comment.number))

    def label(self, name):
        """Names ignore case, and a label is made when it is first used."""
        if not name.strip() or len(name) > 50:
            raise invalid("Label", "invalid", field="name", value=name)
        return self.labels.setdefault(name.lower(), Label(self.github.new_id(), name))

    def add_labels(self, item, names, actor):
        for name in [self.label(name).name for name in names]:
            if name not in item.labels:
                item.labels.append(name)
                self.touch(item, "labeled", actor, name)

    def remove_label(self, item, name, actor):
        item.labels.remove(name)
        self.touch(item, "unlabeled", actor, name)

    def fork_point(self, pull, commit=None):
        return self.repo.store.merge_base(pull.base_sha, commit or pull.head_sha)

    def changes(self, pull, commit=None):
        return self.repo.store.changes(self.fork_point(pull, commit), commit or pull.head_sha)

    def commits(self, pull):
        return self.repo.store.log("--reverse", f"{pull.base_sha}..{pull.head_sha}")
