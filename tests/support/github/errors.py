"""GitHub's refusals."""

BODY_LIMIT = 65_536
TITLE_LIMIT = 256


class ApiError(Exception):
    def __init__(self, status, message, errors=None, headers=None):
        super().__init__(f"{status} {message} {errors or ''}".strip())
        self.status = status
        self.headers = headers or {}
        self.body = {
            "message": message,
            "documentation_url": "https://docs.github.com/rest",
            "status": str(status),
        } | ({"errors": errors} if errors else {})


def not_found(message="Not Found"):
    return ApiError(404, message)


def invalid(resource, code="custom", **details):
    return ApiError(422, "Validation Failed", [{"resource": resource, "code": code, **details}])


def first(items):
    """The first of the items, or a 404."""
    for item in items:
        return item
    raise not_found()


def check_text(resource, *, title="unchanged", body=None):
    if not title.strip():
        raise invalid(resource, "missing_field", field="title")
    for name, text, limit in (("title", title, TITLE_LIMIT), ("body", body or "", BODY_LIMIT)):
        if len(text) > limit:
            message = f"{name.title()} is too long (maximum is {limit} characters)"
            raise invalid(resource, field=name, message=message)


def check_comment(resource, body):
    if not body.strip():
        raise invalid(resource, "unprocessable", field="data", message="Body cannot be blank")
    check_text(resource, body=body)
