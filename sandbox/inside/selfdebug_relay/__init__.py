"""Stands in for cargo, go and node, and passes what their test runners say to the report."""
