"""The servers that tests need, as containers on a private network."""
