"""Installs the dependencies of a repo, inside a sandbox, and caches the result."""
