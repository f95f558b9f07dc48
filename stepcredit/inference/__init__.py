"""Sampling replies: the engine interface, and the engine that runs on transformers."""
