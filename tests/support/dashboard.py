import itertools
import json
import re
from dataclasses import replace
from datetime import timedelta
from html.parser import HTMLParser
from types import SimpleNamespace

import requests
from werkzeug.test import Client

from selfdebug.bot.records.run import (
    Candidate,
    Case,
    CaseResult,
    Exchange,
    Finding,
    Message,
    Review,
    Round,
    ToolCall,
    Usage,
    Verdict,
)
from selfdebug.bot.records.task import Cause, Failure, Issue, Task
from selfdebug.bot.server.database.tables import jobs, now, pulls
from selfdebug.bot.server.jobs.steps import store_run
from selfdebug.bot.server.web import create_app
from tests.support.records import make_proof, make_record
from tests.support.server import Deployment

TODAY = now()
"""Fixed, so that midnight moves no job to another day."""
DIFF = """diff --git a/calc.py b/calc.py
index 1111111..2222222 100644
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,2 @@
 def add(a, b):
-    return a - b
+    return a + b
"""
MARKUP = "</pre></title>\"'><script>window.ran=1</script><img src=x onerror=window.ran=1>{{7*7}}"


def marked(place):
    return f"{place}:{MARKUP}"


def hostile_record():
    """Every text that a repo or a model can write holds markup. Also gives their places."""
    places = []

    def text(place):
        places.append(place)
        return marked(place)

    def diff(place):
        return f"{DIFF}+{text(place)}\n"

    failure = Failure(test=text("test"), message=text("error"), details=text("log"))
    other = Candidate(
        explanation=text("idea"), diff=diff("try"), verdict=Verdict.REFUSED, summary=text("no")
    )
    shell = ToolCall("1", text("tool"), json.dumps({"command": text("argument")}))
    first = Exchange(prompt=(), reply=text("reply"), tool_calls=(shell,), usage=Usage())
    answered = (*first.conversation, Message("tool", text("result"), tool_call_id="1"))
    attempt = Round(
        number=1,
        verdict=Verdict.STILL_FAILING,
        explanation=f"`{text('span')}`",
        diff=diff("attempt"),
        summary=text("verdict"),
        feedback=text("feedback") + "\x1b[31m\u202e\0",
        others=(other,),
        exchanges=(first, Exchange(prompt=answered, reply="", usage=Usage())),
    )
    red = Failure(test=text("remaining"), message="")
    record = make_record(
        **{name: text(name) for name in ("title", "message", "details", "explanation", "model")},
        diff=diff("diff"),
        caveats=(text("caveat"),),
        flaky=(text("flaky"),),
        findings=(Finding(summary=text("finding"), details=text("hunks")),),
        proof=make_proof(added_tests=(text("path"),), regression_tests=(text("regression"),)),
        review=Review(
            differences=(text("difference"),),
            cases=(Case(name=text("case"), command="", result=CaseResult.NOT_FIXED),),
            cleared=(text("cleared"),),
            note=text("note"),
        ),
        cause=Cause(fingerprint="0" * 12, summary="", failures=(failure,)),
        remaining=(Cause(fingerprint="1" * 12, summary=text("cause"), failures=(red,)),),
        task=Task(issue=Issue(title=text("issue"), url="javascript:window.ran=1")),
        setting=replace(make_record().setting, test_command=text("command")),
        rounds=(attempt,),
        pull_request="javascript:window.ran=1",
    )
    return record, places


class Page(HTMLParser):
    """A response, as a browser would read it."""

    def __init__(self, response):
        super().__init__()
        self.status, self.headers, self.source = (
            response.status_code,
            response.headers,
            response.text,
        )
        self.tags, self._words = [], []
        self.feed(response.text)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._words.append(" " if tag in ("td", "th") else "")

    def handle_data(self, data):
        self._words.append(data)

    def find(self, tag, **wanted):
        wanted = {name.rstrip("_"): value for name, value in wanted.items()}
        return [has for name, has in self.tags if name == tag and wanted.items() <= has.items()]

    @property
    def jobs(self):
        links = self.find("a", class_="subject")
        return [re.search(r"/jobs/([\w-]+)", link["href"])[1] for link in links]


class Visitor:
    def __init__(self, site):
        self.site = site
        self.client = Client(site.application)

    def get(self, path, **options):
        return Page(self.client.get(path, **options))

    def post(self, path, **form):
        return Page(self.client.post(path, data=form))

    def press(self, path):
        [field] = self.get("/").find("input", name="csrf_token")
        return self.post(path, csrf_token=field["value"])

    def authorize(self, login, back="/"):
        """The address that GitHub sends the browser back to."""
        self.site.github.visitor = login
        away = self.get("/login/start", query_string={"next": back}).headers["Location"]
        there = requests.get(away, allow_redirects=False, timeout=60).headers["Location"]
        return there[there.index("/login/callback") :]


class Site(Deployment):
    """The web app in this process, with no worker. Tests write what a worker would."""

    def __init__(self, github, folder, **variables):
        super().__init__(github, folder, **variables)
        self.calc = github.create_repo("acme/calc", {"a": ""}, private=True)
        self.vault = github.create_repo("acme/vault", {"a": ""}, private=True)
        self.calc.collaborators |= {"ann": "write", "bob": "read"}
        self.vault.collaborators |= {"cy": "admin"}
        self.application = create_app(self.settings)
        self._numbers = itertools.count(1)

    def visitor(self, login=None):
        visitor = Visitor(self)
        if login:
            assert visitor.get(visitor.authorize(login)).status == 303
        return visitor

    def change(self, statement):
        with self.database.write() as connection:
            connection.execute(statement)

    def job(self, *records, repo=None, days_ago=0, **values):
        repo, number = repo or self.calc, next(self._numbers)
        job = {
            "id": f"job{number}",
            "repo": repo.full_name,
            "repo_id": repo.id,
            "installation": self.app.installations[0].id,
            "private": True,
            "event": "workflow_run",
            "payload": {"workflow_run": {"id": 7}},
            "state": "done",
            "outcome": str(records[0].outcome or "") if records else "",
            "created": TODAY - timedelta(days_ago, microseconds=-number),
            **values,
        }
        self.change(jobs.insert().values(job))
        for at, record in enumerate(records):
            self.save(job["id"], record, at)
        return job["id"]

    def save(self, job_id, record, at=0):
        with self.database.write() as connection:
            job = connection.execute(jobs.select().where(jobs.c.id == job_id)).mappings().one()
            lease = SimpleNamespace(job=job, worker=self)
            store_run(
                connection, lease, replace(record, id=f"{job_id}-{at}", started=job["created"])
            )

    def proposal(self, record, fate, *, changed=False, repo=None, days_ago=0, **values):
        """A job whose run became a pull request."""
        repo, number = repo or self.calc, next(self._numbers)
        url = f"{self.github.server_url}/{repo.full_name}/pull/{number}"
        job_id = self.job(replace(record, pull_request=url), repo=repo, days_ago=days_ago, **values)
        pull = {"repo": repo.full_name, "repo_id": repo.id, "number": number, "url": url}
        pull |= {"run_id": f"{job_id}-0", "opened": TODAY - timedelta(days_ago)}
        self.change(pulls.insert().values(**pull, fate=fate, changed=changed))
        return job_id
