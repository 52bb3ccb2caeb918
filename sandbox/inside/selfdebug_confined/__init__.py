"""The supervisor of an install that has no network, with a port that leads to its proxy."""
