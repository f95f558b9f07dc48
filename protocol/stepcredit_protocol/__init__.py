"""The types that cross process boundaries: jobs, records and rollouts."""
