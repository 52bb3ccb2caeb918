"""Failures that a new release of a dependency brought."""
