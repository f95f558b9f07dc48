"""The Ray actors of a job, its training loop, and the run store."""
