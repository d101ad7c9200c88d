"""Speed and memory measurements. Run one from the checkout: `python -m benchmarks.NAME --help`."""
