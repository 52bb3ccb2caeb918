"""How long a person waits for a whole repair, against what CI itself would take."""
