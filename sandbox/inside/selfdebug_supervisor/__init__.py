"""The first process of every sandbox: it resets the tree, runs commands and holds the caps."""
