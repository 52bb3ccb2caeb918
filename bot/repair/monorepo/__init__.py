"""Repos that hold several projects, each with its own recipe."""
