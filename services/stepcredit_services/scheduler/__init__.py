"""Starting a trainer for each job in its turn, and cleaning up after it."""
