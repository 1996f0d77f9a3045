"""Type aliases for the arrays that kernels take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
Float32Array = NDArray[np.float32]
IntArray = NDArray[np.int64]
Array = NDArray[Any]
Record = Any
"""One row of a structured array. Kernels read its fields as attributes."""
