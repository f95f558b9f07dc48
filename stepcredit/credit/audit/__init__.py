"""Scoring credit methods against exact truth, in worlds small enough to solve."""
