"""A tiny shop with one bug, for selfdebug to repair."""
