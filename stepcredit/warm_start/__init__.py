"""Supervised training before RL: reading demonstrations, and turning them into samples."""
