"""Sets a repo up for selfdebug, and checks that set-up."""
