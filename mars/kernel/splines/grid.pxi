# The candidate knots and levels, and each row's place among them.
#
# A variable has a slot for each knot or level. Slot 0 of a numeric variable stands for x minus
# its least value. Later slots stand for the left hinge before the variable's pivot, and for the
# right hinge from there on: the smaller of the two, so that the other follows without loss.
# A cyclic variable has no line, and a tent at each knot.

cdef enum:
    NUMBERS_PER_TASK = 1 << 16  # so that they stay in the second-level cache

cdef struct Slots:
    const Py_ssize_t* variables
    const Py_ssize_t* starts  # variable j has slots starts[j] up to starts[j + 1]
    const Py_ssize_t* pivots  # counted from the variable's first slot; -1 for a category
    const double* knots
    Py_ssize_t count, total


cdef class Grid:
    """The slots of the variables that a search may use."""

    cdef Slots slots
    cdef tuple arguments
    cdef Py_ssize_t longest

    def __cinit__(
        self, const Py_ssize_t[::1] variables, const Py_ssize_t[::1] starts,
        const Py_ssize_t[::1] pivots, const double[::1] knots,
    ):
        cdef Py_ssize_t j, count = variables.shape[0]
        self.arguments = variables.base, starts.base, pivots.base, knots.base
        self.slots = Slots(&variables[0], &starts[0], &pivots[0], &knots[0], count, starts[count])
        for j in range(count):
            self.longest = max(self.longest, self.size_of(j))

    def __reduce__(self):
        return Grid, self.arguments

    cdef Py_ssize_t size_of(self, Py_ssize_t variable) noexcept:
        return self.slots.starts[variable + 1] - self.slots.starts[variable]

    cdef list split(self, Py_ssize_t depth, Py_ssize_t threads):
        """Cut the variables into ranges of about equal slots, given the numbers kept for a slot."""
        cdef Py_ssize_t k, first = 0, last = 0, total = self.slots.total
        cdef Py_ssize_t count = ((total * depth - 1) // (NUMBERS_PER_TASK * threads) + 1) * threads
        cdef list ranges = []
        for k in range(1, count + 1):
            while self.slots.starts[last] < k * total // count:
                last += 1
            if last > first:
                ranges.append((first, last))
            first = last
        return ranges


cdef list run_tasks(task, list ranges, workers):
    """Return task(first, last) for each range: on `threads.Workers`, or with None, right here."""
    if workers is not None and workers.count > 1:
        return workers.map(lambda span: task(*span), ranges)
    cdef list results = []
    for span in ranges:
        PyErr_CheckSignals()
        results.append(task(*span))
    return results


cdef VECTORISED locate_rows(
    const Cells* cells, const Slots* slots, Py_ssize_t first, Py_ssize_t last, char* codes,
    bint wide_codes,
) noexcept nogil:
    cdef double[TILE] x
    cdef long long[TILE] found
    cdef const double* knots
    cdef double knot
    cdef Py_ssize_t i, j, k, count, size, half, start = 0
    while start < cells.rows:
        count = min(<Py_ssize_t>TILE, cells.rows - start)
        for j in range(first, last):
            load(cells, slots.variables[j], start, NULL, count, x)
            knots = slots.knots + slots.starts[j]
            size = slots.starts[j + 1] - slots.starts[j]
            for i in range(count):
                found[i] = 0
            if size <= 40:  # comparing with every knot vectorises, and halving does not
                for k in range(1, size):
                    knot = knots[k]
                    for i in range(count):
                        found[i] += x[i] >= knot
            else:
                while size > 1:
                    half = size >> 1
                    for i in range(count):
                        found[i] += half * (x[i] >= knots[found[i] + half])
                    size -= half
            k = j * cells.rows + start
            for i in range(count):
                if wide_codes:
                    (<uint32_t*>codes)[k + i] = <uint32_t>found[i]
                else:
                    (<uint8_t*>codes)[k + i] = <uint8_t>found[i]
        start += count
