setup: []  # The standard library is all it needs.
test: python -m unittest
