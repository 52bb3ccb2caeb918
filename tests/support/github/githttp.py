"""Git's smart HTTP: GitHub's checks in front of `git http-backend`."""

import gzip
import subprocess

import flask

from tests.support.github import access, storage
from tests.support.github.store import NO_COMMIT, GitFailed, git_env

FLUSH = b"0000"


def serve(github, request, owner, name):
    service = request.query.get("service") or request.path.rpartition("/")[2]
    repo = github.repos.get(f"{owner}/{name.removesuffix('.git')}".lower())
    token = github.tokens.get(request.token)
    pushing = service == "git-receive-pack"
    if refused := _turn_away(repo, request, token, pushing, github.clock.now()):
        return refused
    body = flask.request.get_data()
    if flask.request.content_encoding == "gzip":
        body = gzip.decompress(body)
    if request.method == "GET":
        return _backend(repo, "info/refs", body)
    if not pushing:
        return _backend(repo, service, body)
    with github.lock:
        reply = _reject(repo, token, body) or _backend(repo, service, body)
        repo.refs_moved(token.login)
    return reply


def serve_lfs(github, request, owner, name):
    """The batch API, for downloads. A repo's objects are the files in its `lfs` folder."""
    repo = github.repos.get(f"{owner}/{name.removesuffix('.git')}".lower())
    token = github.tokens.get(request.token)
    if refused := _turn_away(repo, request, token, False, github.clock.now()):
        return refused

    def answer(asked):
        if not (file := repo.git_dir / "lfs" / asked["oid"]).exists():
            return asked | {"error": {"code": 404, "message": "Object does not exist"}}
        link = storage.redirect(github, file, "application/octet-stream").location
        return asked | {"actions": {"download": {"href": link}}}

    return flask.jsonify(objects=[answer(each) for each in flask.request.get_json()["objects"]])


def _turn_away(repo, request, token, pushing, now):
    bad_token = request.token and (
        token is None or token.is_dead(now) or flask.request.authorization.type != "basic"
    )
    if bad_token or (token is None and (pushing or repo is None or repo.private)):
        challenge = {"WWW-Authenticate": 'Basic realm="GitHub"'}
        return _plain(401, "Invalid username or token.", challenge)
    if repo is None or not access.can_see(token, repo):
        return _plain(404, "Repository not found.")
    if pushing and repo.settings.archived:
        return _plain(403, "This repository was archived so it is read-only.")
    if pushing and not access.allows(token, repo, "contents", "write"):
        return _plain(403, f"Permission to {repo.full_name}.git denied to {token.login}.")
    if repo.private and not access.allows(token, repo, "contents", "read"):
        return _plain(403, "Write access to repository not granted.")
    return None


def _plain(status, text, headers=None):
    return flask.Response(text + "\n", status, headers, mimetype="text/plain")


def _backend(repo, path, body):
    incoming = flask.request
    env = git_env(
        GIT_PROJECT_ROOT=str(repo.git_dir),
        GIT_HTTP_EXPORT_ALL="1",
        GIT_PROTOCOL=incoming.headers.get("Git-Protocol", ""),
        PATH_INFO=f"/{path}",
        REQUEST_METHOD=incoming.method,
        QUERY_STRING=incoming.query_string.decode(),
        CONTENT_TYPE=incoming.content_type or "",
        CONTENT_LENGTH=str(len(body)),
    )
    done = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True)
    head, _, content = done.stdout.partition(b"\r\n\r\n")
    headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
    return flask.Response(content, headers.pop("Status", "200 OK"), headers)


def _reject(repo, token, body):
    """The report for a push that breaks a rule. A hook could not give GitHub's own reasons."""
    updates, pack = _read_push(body)
    try:
        if pack:
            repo.store.run("unpack-objects", "-q", stdin=pack)
        refusals = [access.refusal(repo, token, *update) for update in updates]
    except GitFailed:
        return None  # The pack is broken or incomplete, which git itself reports.
    refusal = next(filter(None, refusals), None)
    if refusal is None:
        return None
    report = [b"unpack ok\n", *(f"ng {ref} {refusal.reason}\n".encode() for ref, *_ in updates)]
    bands = [b"\2" + f"{line}\n".encode() for line in refusal.details]
    bands.append(b"\1" + _packets(report))
    return flask.Response(_packets(bands), mimetype="application/x-git-receive-pack-result")


def _read_push(body):
    updates, at = [], 0
    while size := int(body[at : at + 4], 16):
        words = body[at + 4 : at + size].partition(b"\0")[0].decode().split()
        if words[0] != "shallow":
            old, new, ref = (None if word == NO_COMMIT else word for word in words)
            updates.append((ref, old, new))
        at += size
    return updates, body[at + 4 :]


def _packets(lines):
    return b"".join(b"%04x" % (len(line) + 4) + line for line in lines) + FLUSH
