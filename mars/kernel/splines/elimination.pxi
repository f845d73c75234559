# The steps of backward elimination. `mars.stats.linalg.eliminate` has the algebra.

cdef VECTORISED add_dots(
    double* totals, const double* first, const double* second, Py_ssize_t rows, Py_ssize_t stride,
    Py_ssize_t count,
) noexcept nogil:
    """Add the dot products of `count` matching columns."""
    cdef Py_ssize_t i, j
    for i in range(rows):
        for j in range(count):
            totals[j] += first[i * stride + j] * second[i * stride + j]


cdef VECTORISED project_out(
    double* stack, const double* gone, double* overlaps, Py_ssize_t rows, Py_ssize_t size,
    Py_ssize_t count, double square,
) noexcept nogil:
    """Make `count` columns orthogonal to `gone` in the first `size` rows; the others follow."""
    cdef Py_ssize_t i, j
    cdef double value
    memset(overlaps, 0, 8 * count)
    for i in range(size):
        value = gone[i] / square
        for j in range(count):
            overlaps[j] += value * stack[i * size + j]
    for i in range(rows):
        value = gone[i]
        for j in range(count):
            stack[i * size + j] -= value * overlaps[j]


def drop_columns(double[:, ::1] stack, Py_ssize_t second, Py_ssize_t kept, double[::1] weights):
    """Return the order of the columns and each one's rise in RSS. The arguments are overwritten.

    `stack` holds the duals, then up to row `second` any image of them under the noise, and then the
    responses' projections on them.
    """
    cdef Py_ssize_t rows = stack.shape[0], size = stack.shape[1], last, count, i, j, weakest
    cdef Arena scratch = Arena()
    cdef double* squares = scratch.doubles(2 * size + rows)
    cdef double* variances = squares + size
    cdef double* gone = variances + size
    cdef double* active = &stack[0, 0] + kept
    cdef double least, cost, square
    places, rises = np.arange(size), np.zeros(size)
    cdef Py_ssize_t[::1] order = places
    cdef double[::1] rise = rises
    for last in range(size - 1, kept - 1, -1):
        PyErr_CheckSignals()
        with nogil:
            count, least, weakest, square = last + 1 - kept, INFINITY, last, 0
            memset(squares, 0, 16 * size)
            add_dots(
                squares, active + second * size, active + second * size, rows - second, size, count
            )
            add_dots(variances, active, active + (second - size) * size, size, size, count)
            for j in range(kept, last + 1):
                cost = squares[j - kept] / variances[j - kept] * weights[j]
                if cost < least:
                    least, weakest = cost, j
            for i in range(rows):
                gone[i], stack[i, weakest] = stack[i, weakest], stack[i, last]
            for i in range(size):
                square += gone[i] * gone[i]
            rise[last], weights[weakest] = squares[weakest - kept] / square, weights[last]
            order[weakest], order[last] = order[last], order[weakest]
            project_out(active, gone, variances, rows, size, count - 1, square)
    return places, rises
