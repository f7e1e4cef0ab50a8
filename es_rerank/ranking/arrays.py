"""Array types. Shapes use n for hits, d for dimensions and w for 64-bit words per token."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Bits = NDArray[np.uint64]
