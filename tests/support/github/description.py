"""Checks requests and replies against GitHub's OpenAPI description, where there is a copy."""

import functools
import json

from tests.support.shared import SHARED

FILE = SHARED / "data/github/openapi-subset.json"
REPO = "/repos/{owner}/{repo}"

# Real operations that the description leaves out, with the schema of their reply (or of its items)
# where the description has it.
UNDESCRIBED = {
    "POST /graphql": None,
    "GET /user/installations": "installation",
    "GET /user/installations/{installation_id}/repositories": "repository",
    f"GET {REPO}/branches": None,
    f"GET {REPO}/rules/branches/{{branch}}": None,
    f"GET {REPO}/commits": "commit",
    f"GET {REPO}/git/blobs/{{file_sha}}": None,
    f"GET {REPO}/git/trees/{{ref}}": "git-tree",
    f"GET {REPO}/git/refs/{{ref}}": "git-ref",
    f"GET {REPO}/labels": "label",
    f"GET {REPO}/labels/{{name}}": "label",
    f"GET {REPO}/issues/{{issue_number}}/labels": "label",
    f"GET {REPO}/issues/{{issue_number}}/reactions": "reaction",
    f"GET {REPO}/issues/comments": "issue-comment",
    f"DELETE {REPO}/issues/comments/{{comment_id}}": None,
    f"GET {REPO}/issues/comments/{{comment_id}}/reactions": "reaction",
    f"DELETE {REPO}/issues/comments/{{comment_id}}/reactions/{{reaction_id}}": None,
    f"GET {REPO}/pulls/{{pull_number}}/reviews": "pull-request-review",
    f"GET {REPO}/pulls/{{pull_number}}/requested_reviewers": None,
    f"GET {REPO}/pulls/{{pull_number}}/comments": "pull-request-review-comment",
    f"POST {REPO}/pulls/{{pull_number}}/comments": "pull-request-review-comment",
    f"GET {REPO}/pulls/comments/{{comment_id}}": "pull-request-review-comment",
    f"PATCH {REPO}/pulls/comments/{{comment_id}}": "pull-request-review-comment",
    f"GET {REPO}/pulls/comments/{{comment_id}}/reactions": "reaction",
    f"POST {REPO}/pulls/comments/{{comment_id}}/reactions": "reaction",
    f"POST {REPO}/actions/runs/{{run_id}}/cancel": None,
}
JSON = ("content", "application/json", "schema")


def check_request(route, query, body):
    if not FILE.exists() or route.name in UNDESCRIBED:
        return []
    operation = operation_of(route)
    if operation is None:
        return ["the API description has no such operation"]
    parameters = [_follow(parameter) for parameter in operation.get("parameters", [])]
    schemas = {item["name"]: item["schema"] for item in parameters if item["in"] == "query"}
    # PyGithub sends per_page with every list, paged or not.
    unknown = query.keys() - schemas.keys() - {"per_page"}
    breaches = [f"unknown query parameter {name!r}" for name in unknown]
    for name in query.keys() & schemas.keys():
        found = _breaches(schemas[name], _typed(query[name], schemas[name]))
        breaches += [name + breach.removeprefix("$") for breach in found]
    if route.template.endswith("{issue_number}/labels") and isinstance(body, list):
        # The description allows a bare list, which PyGithub sends, in its prose alone.
        body = {"labels": body}
    expected = _dig(operation, "requestBody", *JSON)
    if expected and (body is not None or _dig(operation, "requestBody", "required")):
        breaches += _breaches(expected, body)
    return breaches


def check_reply(route, status, body):
    if not FILE.exists():
        return []
    if route.name in UNDESCRIBED:
        name = UNDESCRIBED[route.name]
        if name is None or status >= 300:
            return []
        schema = _document()["components"]["schemas"][name]
        if "total_count" in body:
            body = body[route.template.rpartition("/")[2]]
        items = body if isinstance(body, list) else [body]
        return [breach for item in items for breach in _breaches(schema, item)]
    response = _dig(operation_of(route), "responses", str(status))
    if response is None:
        # The description lists few of the errors that an operation can give.
        return [] if status >= 400 else [f"status {status} is not described"]
    expected = _dig(response, *JSON)
    return _breaches(expected, body) if expected and body is not None else []


def check_webhook(name, payload):
    return _breaches(_dig(_document(), "x-webhooks", name, "post", "requestBody", *JSON), payload)


@functools.cache
def _document():
    return json.loads(FILE.read_bytes())


def operation_of(route):
    return _dig(_document(), "paths", route.template, route.method.lower())


def _follow(node):
    while isinstance(node, dict) and "$ref" in node:
        node = functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], _document())
    return node


def _dig(node, *keys):
    for key in keys:
        node = node and _follow(node.get(key))
    return node


def _typed(text, schema):
    kind = _follow(schema).get("type")
    if kind == "integer" and text.isdigit():
        return int(text)
    truths = {"true": True, "1": True, "false": False, "0": False}
    return truths.get(text.lower(), text) if kind == "boolean" else text


def _breaches(schema, value):
    from jsonschema import Draft4Validator

    errors = Draft4Validator(_translated(schema)).iter_errors(value)
    return [f"{error.json_path}: {error.message[-200:]}" for error in errors]


_TRANSLATED = {}


def _translated(schema):
    """JSON Schema for an OpenAPI 3.0 schema: references inlined and `nullable` spelled out."""
    schema = _follow(schema)
    if id(schema) not in _TRANSLATED:
        _TRANSLATED[id(schema)] = _translate(schema)
    return _TRANSLATED[id(schema)]


def _translate(schema):
    notes = ("title", "description", "example", "format", "nullable")
    result = {key: value for key, value in schema.items() if key not in notes}
    for key, value in result.items():
        if key == "properties":
            result[key] = {name: _translated(inner) for name, inner in value.items()}
        elif key in ("allOf", "anyOf", "oneOf"):
            result[key] = [_translated(inner) for inner in value]
        elif key in ("items", "additionalProperties") and isinstance(value, dict):
            result[key] = _translated(value)
    if not schema.get("nullable"):
        return result
    if "type" in result and not result.keys() & {"enum", "allOf", "anyOf", "oneOf"}:
        return result | {"type": [result["type"], "null"]}
    return {"anyOf": [{"type": "null"}, result]}
