# The sums over rows that the search needs: products of terms with every candidate factor.
#
# A variable has a slot for each knot or level. Slot 0 of a numeric variable stands for x minus
# its least value. Later slots stand for the left hinge before the variable's pivot, and for the
# right hinge from there on: the smaller of the two, so that the other follows without loss.

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memset

cpdef enum Moment:  # rows of `moments`, for a parent b, a slot's factor c and the linear factor l
    SQUARE  # sum of w (b c)^2
    CROSS  # sum of w (b c) (b l)
    BELOW  # number of rows of b's support below the knot
    ABOVE  # and above the knot, or at the level
    MOMENT_COUNT

cdef enum:
    LANES = 8  # doubles in the widest vector
    GROUP = 4  # variables in flight, so that repeats of one slot do not wait on each other
    TALLIES = 5  # per interval: rows, rows past its knot, and w b^2 times 1, d and d^2

cdef struct Slots:
    const Py_ssize_t* variables
    const Py_ssize_t* starts  # variable j has slots starts[j] up to starts[j + 1]
    const Py_ssize_t* pivots  # counted from the variable's first slot; -1 for a category
    const double* knots
    Py_ssize_t count, total

cdef struct Scan:
    const Cells* cells
    const Slots* slots
    const Terms* term
    const Terms* partners
    const char* codes
    const double* weights
    const double* counts
    const double* responses
    Py_ssize_t start, stop, first, last, lanes, width, outputs
    bint wide_codes
    double* scratch
    double* histogram
    double* tallies


cdef class Grid:
    """The slots of the variables that a search may use."""

    cdef Slots slots
    cdef object owners
    cdef Py_ssize_t columns_needed, longest

    def __cinit__(
        self, const Py_ssize_t[::1] variables, const Py_ssize_t[::1] starts,
        const Py_ssize_t[::1] pivots, const double[::1] knots,
    ):
        cdef Py_ssize_t j, count = variables.shape[0]
        require(
            0 < count == pivots.shape[0] == starts.shape[0] - 1
            and starts[0] == 0 and starts[count] == knots.shape[0],
            "The grid's arrays do not match.",
        )
        for j in range(count):
            require(max(pivots[j], 1) <= starts[j + 1] - starts[j], "A variable lacks slots.")
            self.longest = max(self.longest, starts[j + 1] - starts[j])
            self.columns_needed = max(self.columns_needed, variables[j] + 1, -variables[j])
        self.owners = variables, starts, pivots, knots
        self.slots = Slots(&variables[0], &starts[0], &pivots[0], &knots[0], count, starts[count])

    cdef int check_range(self, Py_ssize_t first, Py_ssize_t last) except -1:
        return require(0 <= first < last <= self.slots.count, "No such variables.")


cdef VECTORISED locate_rows(
    const Cells* cells, const Slots* slots, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first,
    Py_ssize_t last, char* codes, bint wide_codes,
) noexcept nogil:
    cdef double[TILE] x
    cdef long long[TILE] found
    cdef const double* knots
    cdef double knot
    cdef Py_ssize_t i, j, k, count, size, half
    while start < stop:
        count = min(<Py_ssize_t>TILE, stop - start)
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


cdef inline Py_ssize_t code_at(const char* codes, Py_ssize_t at, bint wide) noexcept nogil:
    return (<const uint32_t*>codes)[at] if wide else (<const uint8_t*>codes)[at]


cdef inline INLINED add_products(
    const Scan* scan, Py_ssize_t j, Py_ssize_t start, const int* picks, Py_ssize_t count,
    const double* x, const double* products, double* histogram, int group, int width, bint wide,
) noexcept nogil:
    """The hot loop. Its last three arguments are constants, so the inner loops become vectors."""
    cdef const char* codes[GROUP]
    cdef const double* knots[GROUP]
    cdef double* bins[GROUP]
    cdef double[LANES] g
    cdef double[2 * LANES] sums
    cdef double* cell
    cdef double offset
    cdef Py_ssize_t i, code, row
    cdef int v, lane
    for v in range(group):
        codes[v] = scan.codes + ((j + v) * scan.cells.rows + start) * (4 if wide else 1)
        knots[v] = scan.slots.knots + scan.slots.starts[j + v]
        bins[v] = histogram + (scan.slots.starts[j + v] - scan.slots.starts[scan.first]) * 2 * width
    for i in range(count):
        row = picks[i]
        for lane in range(width):
            g[lane] = products[i * width + lane]
        for v in range(group):
            code = code_at(codes[v], row, wide)
            offset = x[v * TILE + i] - knots[v][code]
            cell = bins[v] + code * 2 * width
            for lane in range(width):
                sums[lane] = cell[lane] + g[lane]
                sums[width + lane] = cell[width + lane] + g[lane] * offset
            for lane in range(2 * width):
                cell[lane] = sums[lane]


cdef inline INLINED add_tallies(
    const Scan* scan, Py_ssize_t j, Py_ssize_t start, const int* picks, Py_ssize_t count,
    const double* x, const double* squares, bint wide,
) noexcept nogil:
    cdef const double* knots = scan.slots.knots + scan.slots.starts[j]
    cdef double* bins = scan.tallies + (
        scan.slots.starts[j] - scan.slots.starts[scan.first]
    ) * TALLIES
    cdef const double* counts = scan.counts
    cdef const char* codes = scan.codes
    cdef double* cell
    cdef double offset, rows, square
    cdef Py_ssize_t i, code, top = j * scan.cells.rows + start
    for i in range(count):
        code = code_at(codes, top + picks[i], wide)
        offset = x[i] - knots[code]
        rows = counts[start + picks[i]] if counts else 1.0
        square = squares[i]
        cell = bins + code * TALLIES
        cell[0] += rows
        cell[1] += rows * (offset > 0)
        cell[2] += square
        cell[3] += square * offset
        cell[4] += square * offset * offset


cdef inline INLINED scan_tiles(const Scan* scan, int width, bint wide) noexcept nogil:
    cdef Py_ssize_t chunks = (scan.lanes + width - 1) // width
    cdef Py_ssize_t size = scan.slots.starts[scan.last] - scan.slots.starts[scan.first]
    cdef double* values = scan.scratch
    cdef double* weighted = values + TILE
    cdef double* squares = weighted + TILE
    cdef double* x = squares + TILE
    cdef double* unpacked = x + GROUP * TILE
    cdef double* products = unpacked + LANES * TILE
    cdef double* inputs = products + chunks * width * TILE
    cdef double* bins
    cdef const double* response
    cdef int[TILE] picks
    cdef Py_ssize_t i, j, v, c, m, count, window, group, start, reached = scan.start
    cdef int lane
    while reached < scan.stop:
        # A term is zero on most rows: fill the tile with the others.
        start, count = reached, 0
        while count < TILE - TILE // 4 and reached < scan.stop:
            window = min(TILE - count, scan.stop - reached)
            load_inputs(scan.term, scan.cells, reached, NULL, window, inputs)
            evaluate_term(scan.term, 0, inputs, ONES, window, x)
            for i in range(window):
                picks[count] = <int>(reached - start + i)
                values[count] = x[i]
                count += x[i] != 0
            reached += window
        for i in range(count):
            weighted[i] = values[i] * scan.weights[start + picks[i]] if scan.weights else values[i]
        for i in range(count):
            squares[i] = weighted[i] * values[i]

        load_inputs(scan.partners, scan.cells, start, picks, count, inputs)
        for c in range(chunks):
            for lane in range(width):
                m = c * width + lane
                if m < scan.partners.count:
                    evaluate_term(scan.partners, m, inputs, weighted, count, unpacked + lane * TILE)
                elif m < scan.lanes:
                    response = scan.responses + start * scan.outputs + m - scan.partners.count
                    for i in range(count):
                        unpacked[lane * TILE + i] = weighted[i] * response[picks[i] * scan.outputs]
                else:
                    memset(unpacked + lane * TILE, 0, count * sizeof(double))
            for i in range(count):
                for lane in range(width):
                    products[(c * TILE + i) * width + lane] = unpacked[lane * TILE + i]

        j = scan.first
        while j < scan.last:
            group = min(<Py_ssize_t>GROUP, scan.last - j)
            group -= group == 3
            for v in range(group):
                load(scan.cells, scan.slots.variables[j + v], start, picks, count, x + v * TILE)
                if scan.tallies:
                    add_tallies(scan, j + v, start, picks, count, x + v * TILE, squares, wide)
            for c in range(chunks):
                response = products + c * width * TILE
                bins = scan.histogram + c * size * 2 * width
                if group == GROUP:
                    add_products(scan, j, start, picks, count, x, response, bins, GROUP, width, wide)
                elif group == 2:
                    add_products(scan, j, start, picks, count, x, response, bins, 2, width, wide)
                else:
                    add_products(scan, j, start, picks, count, x, response, bins, 1, width, wide)
            j += group


cdef inline INLINED fold(
    const double* bins, const double* knots, Py_ssize_t size, Py_ssize_t pivot, int lanes,
    Py_ssize_t stride, double* out, int width,
) noexcept nogil:
    """Turn one variable's sums by interval into sums against each slot's factor."""
    cdef double[LANES] mass
    cdef double[LANES] total
    cdef const double* cell
    cdef double gap
    cdef Py_ssize_t k
    cdef int lane
    if pivot < 0:
        for k in range(size):
            for lane in range(lanes):
                out[lane * stride + k] = bins[k * 2 * width + lane]
        return
    for lane in range(width):
        mass[lane] = total[lane] = 0
    for k in range(size - 1, -1, -1):
        gap = knots[k + 1] - knots[k] if k + 1 < size else 0
        cell = bins + k * 2 * width
        for lane in range(width):
            total[lane] += gap * mass[lane] + cell[width + lane]
            mass[lane] += cell[lane]
        if k >= pivot or k == 0:
            for lane in range(lanes):
                out[lane * stride + k] = total[lane]
    for lane in range(width):
        mass[lane] = total[lane] = 0
    for k in range(1, pivot):
        gap = knots[k] - knots[k - 1]
        cell = bins + (k - 1) * 2 * width
        for lane in range(width):
            mass[lane] += cell[lane]
            total[lane] += gap * mass[lane] - cell[width + lane]
        for lane in range(lanes):
            out[lane * stride + k] = total[lane]


cdef void fold_tallies(
    const double* bins, const double* knots, Py_ssize_t size, Py_ssize_t pivot, Py_ssize_t stride,
    double* out,
) noexcept nogil:
    cdef double gap, rows = 0, mass = 0, first = 0, second = 0
    cdef const double* cell
    cdef Py_ssize_t k
    if pivot < 0:
        for k in range(size):
            out[SQUARE * stride + k] = bins[k * TALLIES + 2]
            out[ABOVE * stride + k] = bins[k * TALLIES]
            out[CROSS * stride + k] = out[BELOW * stride + k] = 0
        return
    for k in range(size - 1, -1, -1):
        gap = knots[k + 1] - knots[k] if k + 1 < size else 0
        cell = bins + k * TALLIES
        second += gap * (2 * first + gap * mass) + cell[4]
        first += gap * mass + cell[3]
        mass += cell[2]
        out[SQUARE * stride + k] = second
        out[CROSS * stride + k] = second + (knots[k] - knots[0]) * first
        out[ABOVE * stride + k] = rows + cell[1]
        rows += cell[0]
    rows = mass = first = second = out[BELOW * stride] = 0
    for k in range(1, size):
        gap = knots[k] - knots[k - 1]
        cell = bins + (k - 1) * TALLIES
        rows += cell[0]
        mass += cell[2]
        second += gap * (2 * (first - cell[3]) + gap * mass) + cell[4]
        first += gap * mass - cell[3]
        out[BELOW * stride + k] = rows
        if k < pivot:
            out[SQUARE * stride + k] = second
            out[CROSS * stride + k] = (knots[k] - knots[0]) * first - second


cdef inline INLINED scan_and_fold(const Scan* scan, double* out, int width) noexcept nogil:
    cdef const Slots* slots = scan.slots
    cdef Py_ssize_t c, j, at, base = slots.starts[scan.first]
    cdef Py_ssize_t size = slots.starts[scan.last] - base
    cdef Py_ssize_t chunks = (scan.lanes + width - 1) // width
    memset(scan.histogram, 0, chunks * size * 2 * width * sizeof(double))
    if scan.tallies:
        memset(scan.tallies, 0, size * TALLIES * sizeof(double))
    if scan.wide_codes:
        scan_tiles(scan, width, True)
    else:
        scan_tiles(scan, width, False)
    for j in range(scan.first, scan.last):
        at = slots.starts[j]
        for c in range(chunks):
            fold(
                scan.histogram + (c * size + at - base) * 2 * width, slots.knots + at,
                slots.starts[j + 1] - at, slots.pivots[j], <int>min(width, scan.lanes - c * width),
                slots.total, out + c * width * slots.total + at, width,
            )
        if scan.tallies:
            fold_tallies(
                scan.tallies + (at - base) * TALLIES, slots.knots + at, slots.starts[j + 1] - at,
                slots.pivots[j], slots.total, out + scan.lanes * slots.total + at,
            )


cdef VECTORISED scan_rows(const Scan* scan, double* out) noexcept nogil:
    if scan.width == 1:
        scan_and_fold(scan, out, 1)
    elif scan.width == 4:
        scan_and_fold(scan, out, 4)
    else:
        scan_and_fold(scan, out, LANES)


cdef class BinnedRows:
    """A table, and for each variable the slot of each row: `codes`, which `locate` fills.

    `codes` has a row for each variable, of one byte a cell or, past 256 slots, four.
    """

    cdef Table table
    cdef Grid grid
    cdef uint8_t[:, ::1] codes
    cdef bint wide_codes

    def __cinit__(self, Table table not None, Grid grid not None, uint8_t[:, ::1] codes):
        self.table, self.grid, self.codes = table, grid, codes
        self.wide_codes = grid.longest > 256
        require(
            grid.columns_needed <= table.cells.columns and codes.shape[0] == grid.slots.count
            and 0 < codes.shape[1] == table.cells.rows * (4 if self.wide_codes else 1),
            "The codes do not match the table and the grid.",
        )

    cdef int check(self, Py_ssize_t start, Py_ssize_t stop) except -1:
        return require(
            0 <= start <= stop <= self.table.cells.rows and stop - start < 2e9, "No such rows."
        )

    def locate(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, Py_ssize_t last):
        """Fill the codes of rows start to stop, for variables first to last."""
        self.check(start, stop)
        self.grid.check_range(first, last)
        with nogil:
            locate_rows(
                &self.table.cells, &self.grid.slots, start, stop, first, last,
                <char*>&self.codes[0, 0], self.wide_codes,
            )

    def scan(
        self, Basis term not None, Basis partners not None, const double[::1] weights,
        const double[::1] counts, const double[:, ::1] responses, Py_ssize_t start,
        Py_ssize_t stop, Py_ssize_t first, Py_ssize_t last, double[:, ::1] out,
    ):
        """Set out[m, slot] to the sum over rows of weight * term * partner m * the slot's factor.

        With `responses`, they follow the partners, and the term's `Moment`s follow them.
        `weights` and `counts` (how many rows each row stands for) may be None.
        """
        cdef Scan scan
        cdef Py_ssize_t rows = self.table.cells.rows
        self.check(start, stop)
        self.grid.check_range(first, last)
        term.check(self.table)
        partners.check(self.table)
        scan.outputs = 0 if responses is None else responses.shape[1]
        scan.lanes = partners.terms.count + scan.outputs
        require(
            term.terms.count == 1 and scan.lanes > 0 and out.shape[1] == self.grid.slots.total
            and out.shape[0] == scan.lanes + (MOMENT_COUNT if scan.outputs else 0)
            and (weights is None or weights.shape[0] == rows)
            and (counts is None or counts.shape[0] == rows)
            and (responses is None or responses.shape[0] == rows),
            "The arrays of a scan do not match.",
        )
        scan.cells, scan.slots = &self.table.cells, &self.grid.slots
        scan.term, scan.partners = &term.terms, &partners.terms
        scan.codes, scan.wide_codes = <const char*>&self.codes[0, 0], self.wide_codes
        scan.weights = scan.counts = scan.responses = NULL
        if weights is not None:
            scan.weights = &weights[0]
        if counts is not None:
            scan.counts = &counts[0]
        if scan.outputs:
            scan.responses = &responses[0, 0]
        scan.start, scan.stop, scan.first, scan.last = start, stop, first, last
        scan.width = 1 if scan.lanes == 1 else 4 if scan.lanes <= 4 else LANES

        cdef Py_ssize_t padded = (scan.lanes + scan.width - 1) // scan.width * scan.width
        cdef Py_ssize_t size = scan.slots.starts[last] - scan.slots.starts[first]
        cdef Py_ssize_t tiles = TILE * (
            3 + GROUP + LANES + padded + max(term.terms.inputs, partners.terms.inputs)
        )
        cdef Scratch scratch = Scratch(tiles + size * (2 * padded + TALLIES))
        scan.scratch = scratch.data
        scan.histogram = scratch.data + tiles
        scan.tallies = scan.histogram + size * 2 * padded if scan.outputs else NULL
        with nogil:
            scan_rows(&scan, &out[0, 0])
