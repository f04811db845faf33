from tenplug.ops.reductions import cumulative_sum  # noqa: F401
