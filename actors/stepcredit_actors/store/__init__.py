"""The run store: jobs, leases, records and events in Redis. Imports no Ray."""
