"""The control plane, the local stack and the command line."""
