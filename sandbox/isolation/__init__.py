"""The ways to keep a sandbox apart from the host."""
