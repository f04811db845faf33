"""Linear algebra: the `linalg` extension of the Array API standard.

Functions of matrices take stacks of them, in the last two axes, and treat integers as float32
where the result is not whole. Factorizations run in NumPy on the host unless the backend has
kernels for them. Every real result has a gradient.
"""

import numpy as np

from tenplug.ops.contraction import cross, outer, tensordot, vecdot
from tenplug.ops.factorizations import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from tenplug.ops.magnitudes import matrix_norm, vector_norm
from tenplug.ops.matmul import matmul
from tenplug.ops.matrices import diagonal, matrix_power, trace
from tenplug.ops.solving import det, inv, matrix_rank, pinv, slogdet, solve
from tenplug.ops.views import matrix_transpose

LinAlgError = np.linalg.LinAlgError
"""A matrix has no such factorization or inverse. It is NumPy's own class, a ValueError."""

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
