"""The engine that runs on vLLM. Only this package imports it."""
