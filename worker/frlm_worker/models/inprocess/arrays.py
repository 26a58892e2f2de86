"""The type of scores, activations and weights before they are rounded."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
