"""Trouble that a test arranges for the requests to come."""

import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

PUSH = "/git-receive-pack$"
FETCH = "/git-upload-pack$"


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: object
    login: str | None
    token: str | None = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    status: int | None = None
    """None until it is answered, and for a dropped connection."""

    @property
    def is_write(self):
        if self.path == "/graphql":
            return "mutation" in str(self.body)
        return self.method not in ("GET", "HEAD") and not re.search(FETCH, self.path)


@dataclass
class Rule:
    method: str
    pattern: re.Pattern
    action: Callable
    """Takes the request. A result other than None replaces the reply."""
    after: bool
    times: int | None
    skip: int
    hits: int = 0


class Rules:
    def __init__(self):
        self._rules = []
        self._lock = threading.Lock()

    def add(self, method, pattern, action, *, after, times, skip):
        rule = Rule(method.upper(), re.compile(pattern), action, after, times, skip)
        self._rules.append(rule)
        return rule

    def clear(self):
        self._rules = []

    def apply(self, request, *, after):
        for rule in list(self._rules):
            fires = rule.after == after and self._claim(rule, request)
            if fires and (reply := rule.action(request)) is not None:
                return reply
        return None

    def _claim(self, rule, request):
        if rule.method not in ("*", request.method) or not rule.pattern.search(request.path):
            return False
        with self._lock:
            if rule.skip:
                rule.skip -= 1
                return False
            if rule.hits == rule.times:
                return False
            rule.hits += 1
            return True


@dataclass(frozen=True)
class Fault:
    status: int | None
    message: str
    headers: dict[str, str]
    body: str | None = None


def rate_limited(*, secondary, status, seconds):
    if secondary:
        message = "You have exceeded a secondary rate limit. Please wait before you try again."
        return Fault(status, message, {} if seconds is None else {"Retry-After": str(seconds)})
    reset = int(time.time()) + (3600 if seconds is None else seconds)
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(reset)}
    return Fault(status, "API rate limit exceeded for installation.", headers)
