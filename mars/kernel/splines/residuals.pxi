# Sums of residuals and scores along a column, or over the cells of rows that err together.

def neighbour_products(
    const double[:, ::1] columns, const Py_ssize_t[:, ::1] orders, const double[:, ::1] errors
):
    """Pair the rows of the same value, or of adjacent values, in each row of `columns`.

    `orders` sort them, with NaN last. Return, for each column: the number of distinct values, the
    number of pairs, the sum of their errors' products, and the sum of that sum's squared parts.
    """
    cdef Py_ssize_t rows = columns.shape[1], outputs = errors.shape[1], j, i, r, row
    cdef double value, size, last_size, squares, within, onward
    found = np.zeros((4, columns.shape[0]))
    cdef double[:, ::1] totals = found
    cdef double[:, ::1] sums = np.zeros((2, outputs))  # over this value's rows, and the last one's
    with nogil:
        for j in range(columns.shape[0]):
            i, last_size = 0, 0
            while i < rows and columns[j, orders[j, i]] == columns[j, orders[j, i]]:
                value, size, squares = columns[j, orders[j, i]], 0, 0
                for r in range(outputs):
                    sums[1, r], sums[0, r] = sums[0, r] if i else 0, 0
                while i < rows and columns[j, orders[j, i]] == value:
                    row = orders[j, i]
                    for r in range(outputs):
                        sums[0, r] += errors[row, r]
                        squares += errors[row, r] * errors[row, r]
                    i, size = i + 1, size + 1
                within, onward = -squares / 2, 0
                for r in range(outputs):
                    within += sums[0, r] * sums[0, r] / 2
                    onward += sums[0, r] * sums[1, r]
                totals[0, j] += 1
                totals[1, j] += size * (last_size + (size - 1) / 2)
                totals[2, j] += within + onward
                totals[3, j] += within * within + onward * onward
                last_size = size
    return found


def sums_by_bin(
    const double[:, :] columns, const double[::1] low, const double[::1] high,
    Py_ssize_t bins, const double[:, ::1] values,
):
    """Sum the rows of `values` in equal bins of each column; shape (columns, bins, values).

    A missing value joins the last bin.
    """
    cdef Py_ssize_t j, i, r, at
    cdef double place, scale
    found = np.zeros((columns.shape[1], bins, values.shape[1]))
    cdef double[:, :, ::1] sums = found
    with nogil:
        for j in range(columns.shape[1]):
            scale = bins / (high[j] - low[j])
            for i in range(columns.shape[0]):
                # The margin keeps a value on an edge in one bin in any units.
                place = (columns[i, j] - low[j]) * scale + 1e-6
                at = 0 if place < 0 else <Py_ssize_t>place if place < bins else bins - 1
                for r in range(values.shape[1]):
                    sums[j, at, r] += values[i, r]
    return found


def add_by_cell(
    double[:, ::1] sums, const Py_ssize_t[:] cells, const double[:, :] values,
    const double[:] factors,
):
    """Add each row of `values` times its factor to its cell's row of `sums`; or take from ~cell."""
    cdef Py_ssize_t i, j, cell
    cdef double factor
    with nogil:
        for i in range(values.shape[0]):
            cell, factor = cells[i], factors[i]
            if cell < 0:
                cell, factor = ~cell, -factor
            if cell >= sums.shape[0]:
                raise IndexError("A row's cell is out of range.")
            for j in range(values.shape[1]):
                sums[cell, j] += factor * values[i, j]


def decaying_sums(const double[:, ::1] values, const double[::1] shares, const double[::1] decays):
    """Return Σ share * decay**k * values[i - k] over the shares and k ≥ 0, with half at k = 0."""
    cdef Py_ssize_t i, j, s
    cdef double share, decay
    found = np.zeros_like(values)
    cdef double[:, ::1] totals = found, carried = np.zeros((shares.shape[0], values.shape[1]))
    with nogil:
        for i in range(values.shape[0]):
            for s in range(shares.shape[0]):
                share, decay = shares[s], decays[s]
                for j in range(values.shape[1]):
                    totals[i, j] += share * (carried[s, j] + values[i, j] / 2)
                    carried[s, j] = decay * (carried[s, j] + values[i, j])
    return found
