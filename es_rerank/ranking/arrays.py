"""Array types. Shapes use n for hits, d for dimensions and b for the bytes of d bits."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Bits = NDArray[np.uint8]
