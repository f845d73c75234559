"""Two processes run the tests, and BLAS threads in both would only spin against each other."""

import os

for name in "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS":
    os.environ.setdefault(name, "1")
