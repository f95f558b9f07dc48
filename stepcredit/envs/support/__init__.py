"""What the benchmark environments have in common: options, data files and task picking."""
