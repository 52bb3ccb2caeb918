"""The REST operations, one module a subject."""

from tests.support.github.api import actions, gitdata, issues, pulls, repos

ROUTES = [route for module in (actions, gitdata, issues, pulls, repos) for route in module.routes]
