from tenplug.ops.maths import cos, sin, tanh  # noqa: F401
