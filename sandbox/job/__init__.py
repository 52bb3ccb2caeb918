"""A CI job, run as written: once with the install proxy, and from then on offline."""
