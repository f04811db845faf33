"""The machinery under every op: `Tensor`, `Op`, cached dispatch and the autograd tape. Private.

This package and `tenplug.ops` are one layer and need each other. Modules here use `ops` only
inside functions, so importing `ops` first is always safe, and the line below makes sure of it.
"""

import tenplug.ops  # noqa: F401
