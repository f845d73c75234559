# The sums over rows that the search needs: products of terms with every candidate factor.

cdef enum Moment:  # the last rows of a scan, for a parent b, a slot's factor c and the line l
    SQUARE  # sum of w (b c)^2
    CROSS  # sum of w (b c) (b l); for a level, its number of rows
    BELOW  # number of rows of b's support below the knot
    ABOVE  # and above the knot, or at the level
    MOMENT_COUNT

cdef enum:
    GROUP = 4  # variables in flight, so that repeats of one slot do not wait on each other
    TALLIES = 6  # per interval: rows, w b^2 times 1, d and d^2, rows at its knot, and padding
    CELLS_WORTH_THREADS = 250_000  # fewer take less time than waking a thread

cdef struct Buffers:  # for the rows of one tile
    double values[TILE]
    double weighted[TILE]
    double moments[2 * TILE]
    double variables[GROUP * TILE]
    double unpacked[LANES * TILE]

cdef struct Scan:
    const Cells* cells
    const Slots* slots
    const Terms* term
    const Terms* partners
    const char* codes
    const double* weights
    const double* counts
    const double* responses
    Py_ssize_t first, last, lanes, width, chunks, outputs
    bint wide_codes
    Buffers* buffers
    double* packed
    double* inputs
    double* histogram
    double* tallies

cdef struct Tile:  # the current rows, and where to find the current variables
    Py_ssize_t start, count
    int picks[TILE]  # counted from `start`
    const Py_ssize_t* places  # of each row's value, in bytes from a variable's `values`
    const char* values[GROUP]
    const char* codes[GROUP]
    const double* knots[GROUP]
    Py_ssize_t slots[GROUP]
    const char* ahead  # for each row, ahead + fetches[row] is brought into the cache meanwhile
    const Py_ssize_t* fetches


cdef inline Py_ssize_t code_at(const char* codes, Py_ssize_t at, bint wide) noexcept nogil:
    return (<const uint32_t*>codes)[at] if wide else (<const uint8_t*>codes)[at]


cdef inline INLINED add_products(
    const Tile* tile, const double* products, double* histogram, int group, int width, bint wide
) noexcept nogil:
    """The hot loop. Its last three arguments are constants, so the inner loops become vectors."""
    cdef const char* values[GROUP]
    cdef const char* codes[GROUP]
    cdef const double* knots[GROUP]
    cdef double* bins[GROUP]
    cdef double* cells[GROUP]
    cdef double[GROUP] offsets
    cdef double[LANES] g
    cdef double[2 * LANES] sums
    cdef const int* picks = &tile.picks[0]
    cdef const Py_ssize_t* places = tile.places
    cdef const char* ahead = tile.ahead
    cdef const Py_ssize_t* fetches = tile.fetches
    cdef Py_ssize_t i, code
    cdef int v, lane
    for v in range(group):
        values[v], codes[v], knots[v] = tile.values[v], tile.codes[v], tile.knots[v]
        bins[v] = histogram + tile.slots[v] * 2 * width
    for i in range(tile.count):
        prefetch(ahead + fetches[i])
        for lane in range(width):
            g[lane] = products[i * width + lane]
        for v in range(group):
            code = code_at(codes[v], picks[i], wide)
            offsets[v] = (<const double*>(values[v] + places[i]))[0] - knots[v][code]
            cells[v] = bins[v] + code * 2 * width
            keep_loop()
        for v in range(group):
            for lane in range(width):
                sums[lane] = cells[v][lane] + g[lane]
                sums[width + lane] = cells[v][width + lane] + g[lane] * offsets[v]
            for lane in range(2 * width):
                cells[v][lane] = sums[lane]


cdef inline INLINED add_tallies(
    const Tile* tile, int v, const double* moments, double* tallies, bint wide
) noexcept nogil:
    """`moments` holds each row's count, and its w b^2."""
    cdef const char* values = tile.values[v]
    cdef const char* codes = tile.codes[v]
    cdef const double* knots = tile.knots[v]
    cdef const int* picks = &tile.picks[0]
    cdef const Py_ssize_t* places = tile.places
    cdef double* bins = tallies + tile.slots[v] * TALLIES
    cdef double* cell
    cdef double offset, rows, square
    cdef Py_ssize_t i, code
    for i in range(tile.count):
        code = code_at(codes, picks[i], wide)
        offset = (<const double*>(values + places[i]))[0] - knots[code]
        rows, square, cell = moments[2 * i], moments[2 * i + 1], bins + code * TALLIES
        cell[0] += rows
        cell[1] += square
        keep_loop()
        cell[2] += square * offset
        cell[3] += square * offset * offset
        if offset == 0:
            cell[4] += rows


cdef inline INLINED pick_rows(
    const Scan* scan, Py_ssize_t* reached, Tile* tile, double* inputs, double* window_values,
    double* values,
) noexcept nogil:
    """A term is zero on most rows: fill the tile with the others."""
    cdef Py_ssize_t i, window, count = 0, at = reached[0]
    tile.start = at
    while count < TILE - TILE // 4 and at < scan.cells.rows:
        window = min(TILE - count, scan.cells.rows - at)
        load_inputs(scan.term, scan.cells, at, NULL, window, inputs)
        evaluate_term(scan.term, 0, inputs, ONES, window, window_values)
        for i in range(window):
            tile.picks[count] = <int>(at - tile.start + i)
            values[count] = window_values[i]
            count += window_values[i] != 0
        at += window
    tile.count, reached[0] = count, at


cdef inline INLINED point_at_variables(
    const Scan* scan, Py_ssize_t j, int group, const Py_ssize_t* in_table,
    const Py_ssize_t* in_buffer, double* buffer, Tile* tile, bint wide,
) noexcept nogil:
    """Read variables from j on in place if no rule acts on them, and otherwise from a copy."""
    cdef const Cells* cells = scan.cells
    cdef const Slots* slots = scan.slots
    cdef bint plain = True
    cdef int v
    for v in range(group):
        plain &= is_plain(cells, slots.variables[j + v])
    tile.places = in_table if plain else in_buffer
    for v in range(group):
        tile.codes[v] = scan.codes + ((j + v) * cells.rows + tile.start) * (4 if wide else 1)
        tile.knots[v] = slots.knots + slots.starts[j + v]
        tile.slots[v] = slots.starts[j + v] - slots.starts[scan.first]
        if plain:
            tile.values[v] = cells.data + slots.variables[j + v] * cells.column_stride
        else:
            load(cells, slots.variables[j + v], tile.start, tile.picks, tile.count, buffer)
            tile.values[v] = <const char*>buffer
            buffer += TILE


cdef inline INLINED scan_tiles(const Scan* scan, int width, bint wide) noexcept nogil:
    cdef Py_ssize_t chunks = scan.chunks
    cdef Py_ssize_t size = scan.slots.starts[scan.last] - scan.slots.starts[scan.first]
    cdef Buffers* own = scan.buffers
    cdef double* products
    cdef double* bins
    cdef Py_ssize_t[TILE] in_table
    cdef Py_ssize_t[TILE] in_buffer
    cdef Py_ssize_t[TILE] paced
    cdef Tile tile
    cdef Py_ssize_t i, j, c, row, pace = 0, reached = 0
    cdef Py_ssize_t passes = chunks * ((scan.last - scan.first + GROUP - 1) // GROUP)
    cdef bint short_rows = scan.cells.column_stride <= 8 and 0 < scan.cells.row_stride <= 512
    cdef int v, group
    for i in range(TILE):
        in_buffer[i] = i * sizeof(double)
    while reached < scan.cells.rows:
        pick_rows(scan, &reached, &tile, scan.inputs, own.variables, own.values)
        for i in range(tile.count):
            row = tile.start + tile.picks[i]
            in_table[i] = row * scan.cells.row_stride
            own.weighted[i] = own.values[i] * scan.weights[row] if scan.weights else own.values[i]
        for i in range(tile.count if scan.tallies else 0):
            own.moments[2 * i] = scan.counts[tile.start + tile.picks[i]] if scan.counts else 1.0
            own.moments[2 * i + 1] = own.weighted[i] * own.values[i]
        load_inputs(scan.partners, scan.cells, tile.start, tile.picks, tile.count, scan.inputs)
        pack_lanes(
            scan.partners, scan.inputs, own.weighted, scan.responses + tile.start * scan.outputs,
            scan.outputs, tile.picks, tile.count, own.unpacked, scan.packed, width,
        )
        # The processor cannot foresee a walk down each column of a row-major table. Short rows
        # leave room to fetch the whole next tile; in long ones, fetch further along each row.
        tile.ahead, tile.fetches = scan.cells.data + reached * scan.cells.row_stride, in_table
        if short_rows:
            pace = (reached - tile.start) * scan.cells.row_stride // (tile.count * passes + 1) + 1
            pace, tile.fetches = min(pace, 64), paced
            for i in range(tile.count):
                paced[i] = i * pace
        j = scan.first
        while j < scan.last:
            group = <int>min(<Py_ssize_t>GROUP, scan.last - j)
            group -= group == 3
            point_at_variables(scan, j, group, in_table, in_buffer, own.variables, &tile, wide)
            if not short_rows:
                tile.ahead = (
                    scan.cells.data + 128
                    + max(scan.slots.variables[j], 0) * scan.cells.column_stride
                )
            for c in range(chunks):
                products = scan.packed + c * width * TILE
                bins = scan.histogram + c * size * 2 * width
                if group == GROUP:
                    add_products(&tile, products, bins, GROUP, width, wide)
                elif group == 2:
                    add_products(&tile, products, bins, 2, width, wide)
                else:
                    add_products(&tile, products, bins, 1, width, wide)
                tile.ahead += tile.count * pace
            for v in range(group if scan.tallies else 0):
                add_tallies(&tile, v, own.moments, scan.tallies, wide)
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
            out[SQUARE * stride + k] = bins[k * TALLIES + 1]
            out[CROSS * stride + k] = out[ABOVE * stride + k] = bins[k * TALLIES]
            out[BELOW * stride + k] = 0
        return
    for k in range(size - 1, -1, -1):
        gap = knots[k + 1] - knots[k] if k + 1 < size else 0
        cell = bins + k * TALLIES
        second += gap * (2 * first + gap * mass) + cell[3]
        first += gap * mass + cell[2]
        mass += cell[1]
        out[SQUARE * stride + k] = second
        out[CROSS * stride + k] = second + (knots[k] - knots[0]) * first
        rows += cell[0]
        out[ABOVE * stride + k] = rows - cell[4]
    rows = mass = first = second = out[BELOW * stride] = 0
    for k in range(1, size):
        gap = knots[k] - knots[k - 1]
        cell = bins + (k - 1) * TALLIES
        rows += cell[0]
        mass += cell[1]
        second += gap * (2 * (first - cell[2]) + gap * mass) + cell[3]
        first += gap * mass - cell[2]
        out[BELOW * stride + k] = rows
        if k < pivot:
            out[SQUARE * stride + k] = second
            out[CROSS * stride + k] = (knots[k] - knots[0]) * first - second


cdef void hinges_to_tents(const Scan* scan, Py_ssize_t j, double* out) noexcept nogil:
    """For a cyclic variable j: tent = x / knot - period / (knot (period - knot)) * right hinge."""
    cdef const Slots* slots = scan.slots
    cdef Py_ssize_t k, m, column = slots.variables[j], line = slots.starts[j], stride = slots.total
    cdef double a, b, period = scan.cells.rules[column * RULE_COUNT + PERIOD] if column >= 0 else 0
    cdef Py_ssize_t square = (scan.lanes + SQUARE) * stride, cross = (scan.lanes + CROSS) * stride
    if not period:
        return
    for k in range(line + 1, slots.starts[j + 1]):
        a, b = 1 / slots.knots[k], -period / (slots.knots[k] * (period - slots.knots[k]))
        for m in range(scan.lanes):
            out[m * stride + k] = a * out[m * stride + line] + b * out[m * stride + k]
        if scan.tallies:
            out[square + k] = (
                a * a * out[square + line] + 2 * a * b * out[cross + k] + b * b * out[square + k]
            )
            out[cross + k] = 0
    for m in range(scan.lanes):
        out[m * stride + line] = 0
    if scan.tallies:
        out[square + line] = out[cross + line] = 0


cdef inline INLINED scan_and_fold(const Scan* scan, double* out, int width) noexcept nogil:
    cdef const Slots* slots = scan.slots
    cdef Py_ssize_t c, j, at, base = slots.starts[scan.first]
    cdef Py_ssize_t size = slots.starts[scan.last] - base
    memset(scan.histogram, 0, scan.chunks * size * 2 * width * sizeof(double))
    if scan.tallies:
        memset(scan.tallies, 0, size * TALLIES * sizeof(double))
    if scan.wide_codes:
        scan_tiles(scan, width, True)
    else:
        scan_tiles(scan, width, False)
    for j in range(scan.first, scan.last):
        at = slots.starts[j]
        for c in range(scan.chunks):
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
        hinges_to_tents(scan, j, out)


cdef VECTORISED scan_rows(const Scan* scan, double* out) noexcept nogil:
    if scan.width == 1:
        scan_and_fold(scan, out, 1)
    elif scan.width == 2:
        scan_and_fold(scan, out, 2)
    elif scan.width == 4:
        scan_and_fold(scan, out, 4)
    else:
        scan_and_fold(scan, out, LANES)


cdef scan_range(Scan scan, Py_ssize_t first, Py_ssize_t last, double* out):
    """Scan variables first to last, in memory of their own."""
    cdef Py_ssize_t size = scan.slots.starts[last] - scan.slots.starts[first]
    cdef Arena scratch = Arena()
    scan.first, scan.last = first, last
    scan.buffers = <Buffers*>scratch.allocate(sizeof(Buffers))
    scan.packed = scratch.doubles(scan.chunks * scan.width * TILE)
    scan.inputs = scratch.doubles(max(scan.term.inputs, scan.partners.inputs) * TILE)
    scan.histogram = scratch.doubles(scan.chunks * size * 2 * scan.width)
    scan.tallies = scratch.doubles(size * TALLIES) if scan.outputs else NULL
    with nogil:
        scan_rows(&scan, out)


cdef class BinnedRows:
    """A table, and for each variable the slot of each row: `codes`, which `locate` fills.

    `codes` has a row for each variable, of one byte a cell or, past 256 slots, four.
    """

    cdef Table table
    cdef Grid grid
    cdef uint8_t[:, ::1] codes
    cdef bint wide_codes

    def __cinit__(self, Table table, Grid grid, uint8_t[:, ::1] codes):
        self.table, self.grid, self.codes = table, grid, codes
        self.wide_codes = grid.longest > 256
        require(table.cells.rows < 2e9, "A part of the data must have fewer than 2e9 rows.")

    def __reduce__(self):
        return BinnedRows, (self.table, self.grid, self.codes.base)

    cdef list run(self, task, Py_ssize_t depth, Py_ssize_t passes, workers):
        """Share the variables among the workers, if so many passes over the table are worth it."""
        if passes * self.table.cells.rows * self.table.cells.columns <= CELLS_WORTH_THREADS:
            workers = None
        return run_tasks(task, self.grid.split(depth, workers.count if workers else 1), workers)

    def locate(self, workers):
        """Fill the codes."""
        def task(Py_ssize_t first, Py_ssize_t last):
            with nogil:
                locate_rows(
                    &self.table.cells, &self.grid.slots, first, last,
                    <char*>&self.codes[0, 0], self.wide_codes,
                )

        self.run(task, 1, 1, workers)

    def scan(
        self, Basis term, Basis partners, const double[::1] weights, const double[::1] counts,
        const double[:, ::1] responses, workers,
    ):
        """Return sums[m, slot]: over the rows, weight * term * partner m * the slot's factor.

        With `responses`, they follow the partners, and the term's `Moment`s follow them: the
        last two count the term's rows below and above each knot.
        `weights` and `counts` (how many rows each row stands for) may be None.
        """
        cdef Scan scan
        cdef bint full = responses is not None
        scan.outputs = responses.shape[1] if full else 0
        scan.lanes = partners.terms.count + scan.outputs
        scan.cells, scan.slots = &self.table.cells, &self.grid.slots
        scan.term, scan.partners = &term.terms, &partners.terms
        scan.codes, scan.wide_codes = <const char*>&self.codes[0, 0], self.wide_codes
        scan.weights, scan.counts = per_row(weights, self.table), per_row(counts, self.table)
        scan.responses = &responses[0, 0] if full else NULL
        scan.width = scan.lanes if scan.lanes <= 2 else 4 if scan.lanes <= 4 else LANES
        scan.chunks = (scan.lanes + scan.width - 1) // scan.width
        cdef double[:, ::1] out = np.empty((scan.lanes + full * MOMENT_COUNT, scan.slots.total))
        self.run(
            lambda first, last: scan_range(scan, first, last, &out[0, 0]),
            2 * out.shape[0], 1 + partners.terms.count // LANES + full, workers,
        )
        return out.base
