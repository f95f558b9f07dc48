"""Environments that were written for other interfaces, behind the contract."""
