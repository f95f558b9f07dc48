"""Speed and memory measurements. Each module has a `run()` that returns its figures."""
