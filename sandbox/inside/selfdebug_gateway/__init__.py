"""Holds a sandbox's place on its services' network, and leads ports on localhost to them."""
