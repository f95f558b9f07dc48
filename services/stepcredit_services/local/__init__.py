"""The whole service on one machine: embedded Redis, local Ray, the API and the scheduler."""
