# Working memory that lives for one call.

from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc

cdef enum:
    TILE = 256  # rows at a time: a few columns of them fit the first-level cache
    LANES = 8  # doubles in the widest vector


cdef class Scratch:
    """Doubles aligned to a cache line, so that no vector straddles two."""

    cdef void* block
    cdef double* data

    def __cinit__(self, Py_ssize_t size):
        self.block = malloc(size * sizeof(double) + 64)
        if self.block == NULL:
            raise MemoryError()
        self.data = <double*>((<uintptr_t>self.block + 63) & ~<uintptr_t>63)

    def __dealloc__(self):
        free(self.block)


cdef int require(bint condition, str message) except -1:
    if not condition:
        raise ValueError(message)
    return 0
