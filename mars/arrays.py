"""Names for the array types that pass between modules."""

from typing import Any

from numpy.typing import NDArray

# NumPy's stubs widen the dtype in most arithmetic, so these names inform readers, not mypy.
Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[Any]
