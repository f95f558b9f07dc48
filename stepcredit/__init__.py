"""Reinforcement learning for multi-step LLM agents, with credit for each step."""
