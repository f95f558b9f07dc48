"""Playing episodes: prompts, actions, and the loop between a model and an environment."""
