# What both kernels use: dispatch on the processor, memory and argument checks.
#
# A kernel defines FUSE_WITH_AVX2 before it includes this file. Fused multiply-add is faster, but
# changes the last bits of a result.

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uintptr_t

cdef extern from *:
    """
    #if !defined(__x86_64__) || !defined(__GLIBC__) || !defined(__GNUC__) || defined(__clang__)
    #define VECTORISED void
    #elif FUSE_WITH_AVX2 && __GNUC__ >= 12
    #define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", \\
        "default"))) void
    #else
    #define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default"))) void
    #endif
    #if defined(__GNUC__)
    #define INLINED __attribute__((always_inline)) void
    #define keep_loop() __asm__ volatile("")
    #define prefetch(address) __builtin_prefetch(address, 0, 2)
    #else
    #define INLINED void
    #define keep_loop() ((void)0)
    #define prefetch(address) ((void)0)
    #endif
    #if defined(__linux__)
    #include <sys/mman.h>
    #define use_huge_pages(at, size) madvise((void*)((at) & ~(uintptr_t)4095), size, MADV_HUGEPAGE)
    #else
    #define use_huge_pages(at, size) ((void)0)
    #endif
    """
    # Return types that mean void, and attach an attribute to the function.
    ctypedef void VECTORISED
    ctypedef void INLINED
    # Stops gcc from vectorising across a loop's iterations, so that it does so within each.
    void keep_loop() noexcept nogil
    void prefetch(const void* address) noexcept nogil
    void use_huge_pages(uintptr_t at, size_t size)


@cython.final
@cython.freelist(8)
cdef class Arena:
    """Blocks of memory that are freed with it. Each starts on a cache line of 64 bytes."""

    cdef void* newest  # a block begins with the address of the one before

    cdef void* allocate(self, size_t size) except NULL:
        cdef void** block = <void**>PyMem_Malloc(size + sizeof(void*) + 63)
        if block == NULL:
            raise MemoryError()
        block[0], self.newest = self.newest, block
        if size >= 1 << 22:  # as NumPy does, to save page faults
            use_huge_pages(<uintptr_t>block, size)
        return <void*>((<uintptr_t>(block + 1) + 63) & ~<uintptr_t>63)

    cdef double* doubles(self, size_t count) except NULL:
        return <double*>self.allocate(count * sizeof(double))

    def __dealloc__(self):
        cdef void** block
        while self.newest:
            block = <void**>self.newest
            self.newest = block[0]
            PyMem_Free(block)


cdef int require(bint condition, str message) except -1:
    if not condition:
        raise ValueError(message)
    return 0
