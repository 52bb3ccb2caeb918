"""The task, the run record and their store."""
