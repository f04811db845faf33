"""tenplug and its peers side by side: `nox -s bench`, or `python -m benchmarks`."""
