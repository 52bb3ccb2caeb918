"""The API's operations, one module a subject."""

from tests.support.github.api import actions, apps, gitdata, graphql, issues, pulls, repos

MODULES = (actions, apps, gitdata, graphql, issues, pulls, repos)
ROUTES = [route for module in MODULES for route in module.routes]
