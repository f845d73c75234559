# Evaluates terms a tile of rows at a time.

cpdef enum FactorKind:
    HINGE  # knot, side, least value
    PIECES  # two breaks, then three cubics: origin and four coefficients each
    TABLE  # a value for each code

cdef struct Factor:
    const double* data
    Py_ssize_t kind, size, input

cdef struct Terms:
    Factor* factors
    Py_ssize_t* starts  # term m has factors starts[m] up to starts[m + 1]
    Py_ssize_t* variables  # the distinct ones that the factors read
    Py_ssize_t count, inputs


cdef inline double cubic(const double* piece, double x) noexcept nogil:
    x -= piece[0]
    return piece[1] + x * (piece[2] + x * (piece[3] + x * piece[4]))


cdef inline INLINED multiply(
    const Factor* factor, const double* x, const double* base, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double value, below, between, above, last = factor.size - 1
    cdef double[17] data  # a local copy cannot alias `out`, so the loops vectorise
    if factor.kind == HINGE:
        for i in range(3):
            data[i] = factor.data[i]
        for i in range(count):
            value = (x[i] - data[0]) * data[1]
            out[i] = base[i] * (value if value > data[2] else data[2])
    elif factor.kind == PIECES:
        for i in range(17):
            data[i] = factor.data[i]
        for i in range(count):
            below = cubic(&data[2], x[i])
            between = cubic(&data[7], x[i])
            above = cubic(&data[12], x[i])
            value = between if x[i] < data[1] else above
            out[i] = base[i] * (below if x[i] < data[0] else value)
    else:
        for i in range(count):
            out[i] = base[i] * factor.data[<Py_ssize_t>(x[i] if 0 <= x[i] < last else last)]


cdef inline INLINED load_inputs(
    const Terms* terms, const Cells* cells, Py_ssize_t start, const int* picks, Py_ssize_t count,
    double* inputs,
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(terms.inputs):
        load(cells, terms.variables[j], start, picks, count, inputs + j * TILE)


cdef inline INLINED evaluate_term(
    const Terms* terms, Py_ssize_t m, const double* inputs, const double* base, Py_ssize_t count,
    double* out,
) noexcept nogil:
    """out = base * term m."""
    cdef Py_ssize_t f, i
    if terms.starts[m] == terms.starts[m + 1]:
        for i in range(count):
            out[i] = base[i]
    for f in range(terms.starts[m], terms.starts[m + 1]):
        multiply(&terms.factors[f], inputs + terms.factors[f].input * TILE, base, count, out)
        base = out


cdef inline INLINED pack_lanes(
    const Terms* terms, const double* inputs, const double* base, const double* responses,
    Py_ssize_t outputs, const int* picks, Py_ssize_t count, double* unpacked, double* packed,
    int width,
) noexcept nogil:
    """Lay out base times each term, then each response, as packed[chunk][row][lane]."""
    cdef Py_ssize_t c, i, m, lanes = terms.count + outputs
    cdef const double* response
    cdef int lane
    for c in range((lanes + width - 1) // width):
        for lane in range(width):
            m = c * width + lane
            if m < terms.count:
                evaluate_term(terms, m, inputs, base, count, unpacked + lane * TILE)
            elif m < lanes:
                response = responses + m - terms.count
                for i in range(count):
                    unpacked[lane * TILE + i] = (
                        base[i] * response[(picks[i] if picks else i) * outputs]
                    )
            else:
                memset(unpacked + lane * TILE, 0, count * sizeof(double))
        for i in range(count):
            for lane in range(width):
                packed[(c * TILE + i) * width + lane] = unpacked[lane * TILE + i]


cdef double[TILE] ONES
ONES = [1.0 for _ in range(TILE)]


cdef VECTORISED evaluate_rows(
    const Terms* terms, const Cells* cells, Py_ssize_t first, Py_ssize_t rows, double* inputs,
    double* out,
) noexcept nogil:
    cdef Py_ssize_t m, count, start = 0
    while start < rows:
        count = min(<Py_ssize_t>TILE, rows - start)
        load_inputs(terms, cells, first + start, NULL, count, inputs)
        for m in range(terms.count):
            evaluate_term(terms, m, inputs, ONES, count, out + m * rows + start)
        start += count


cdef VECTORISED combine_rows(
    const Terms* terms, const Cells* cells, const double* coefs, const double* lowest,
    const double* highest, Py_ssize_t outputs, double* values, double* out,
) noexcept nogil:
    cdef double* totals = values + TILE  # in blocks of their own, these make the loop slower
    cdef double* inputs = totals + outputs * TILE
    cdef Py_ssize_t i, m, r, count, start = 0
    cdef double coef, total
    while start < cells.rows:
        count = min(<Py_ssize_t>TILE, cells.rows - start)
        load_inputs(terms, cells, start, NULL, count, inputs)
        for r in range(outputs):
            for i in range(count):
                totals[r * TILE + i] = 0
        for m in range(terms.count):
            evaluate_term(terms, m, inputs, ONES, count, values)
            for r in range(outputs):
                coef = coefs[m * outputs + r]
                for i in range(count):
                    totals[r * TILE + i] += coef * values[i]
        for r in range(outputs):
            for i in range(count):
                total = totals[r * TILE + i]
                total = lowest[r] if total < lowest[r] else total
                out[(start + i) * outputs + r] = highest[r] if total > highest[r] else total
        start += count


cdef inline INLINED add_outer_products(
    const double* left, const double* right, Py_ssize_t count, Py_ssize_t stride, double* out
) noexcept nogil:
    """Take LANES rows at a time, so that each sum is stored once for that many products."""
    cdef double[LANES * LANES] sums
    cdef double total
    cdef Py_ssize_t _
    cdef int a, b, i
    memset(sums, 0, sizeof(sums))
    for _ in range((count + LANES - 1) // LANES):
        for a in range(LANES):
            for b in range(LANES):
                total = sums[a * LANES + b]
                for i in range(LANES):
                    total += left[i * LANES + a] * right[i * LANES + b]
                sums[a * LANES + b] = total
            keep_loop()
        left += LANES * LANES
        right += LANES * LANES
    for a in range(LANES):
        for b in range(LANES):
            out[a * stride + b] += sums[a * LANES + b]


cdef VECTORISED gram_rows(
    const Terms* terms, const Cells* cells, const double* weights, const double* responses,
    Py_ssize_t outputs, Py_ssize_t padded, double* inputs, double* unpacked, double* packed,
    double* gram, double* out,
) noexcept nogil:
    cdef Py_ssize_t a, b, i, count, start = 0, size = terms.count + outputs
    cdef double[TILE] roots
    memset(gram, 0, padded * padded * sizeof(double))
    while start < cells.rows:
        count = min(<Py_ssize_t>TILE, cells.rows - start)
        for i in range(count):
            roots[i] = sqrt(weights[start + i]) if weights else 1.0
        load_inputs(terms, cells, start, NULL, count, inputs)
        if count < TILE:  # the last rows, rounded up, must be zero
            memset(packed, 0, padded * TILE * sizeof(double))
        pack_lanes(
            terms, inputs, roots, responses + start * outputs, outputs, NULL, count, unpacked,
            packed, LANES,
        )
        for a in range(padded // LANES):
            for b in range(a + 1):
                add_outer_products(
                    packed + a * LANES * TILE, packed + b * LANES * TILE, count, padded,
                    gram + (a * padded + b) * LANES,
                )
        start += count
    for a in range(size):
        for b in range(a + 1):
            out[a * size + b] = out[b * size + a] = gram[a * padded + b]


cdef class Basis:
    """Terms, read from doubles.

    Each term is its number of factors, then for each factor: variable, kind, size, and that many
    numbers.
    """

    cdef Terms terms
    cdef Arena memory
    cdef bytes program
    cdef Py_ssize_t columns_needed

    def __cinit__(self, bytes program not None):
        cdef const double* numbers = <const double*><const char*>program
        cdef Py_ssize_t length = len(program) // sizeof(double), at = 0, total = 0
        cdef Terms* terms = &self.terms
        cdef double remaining
        self.program, self.memory = program, Arena()
        # A factor takes four numbers or more, and a term one or more.
        terms.factors = <Factor*>self.memory.allocate((length // 4 + 1) * sizeof(Factor))
        terms.variables = <Py_ssize_t*>self.memory.allocate(length // 4 * sizeof(Py_ssize_t))
        terms.starts = <Py_ssize_t*>self.memory.allocate((length + 1) * sizeof(Py_ssize_t))
        terms.starts[0] = 0
        while at < length:
            remaining = numbers[at]
            at += 1
            while remaining > 0:
                at += self.read_factor(numbers + at, length - at, &terms.factors[total])
                total += 1
                remaining -= 1
            terms.count += 1
            terms.starts[terms.count] = total

    cdef Py_ssize_t read_factor(self, const double* at, Py_ssize_t room, Factor* out) except -1:
        require(
            room > 3 and -2e9 < at[0] < 2e9 and 1 <= at[2] <= room - 3
            and (at[1] == <int>TABLE or at[1] == <int>HINGE and at[2] == 3
                 or at[1] == <int>PIECES and at[2] == 17),
            "A term is malformed.",
        )
        cdef Py_ssize_t variable = <Py_ssize_t>at[0], j = 0
        while j < self.terms.inputs and self.terms.variables[j] != variable:
            j += 1
        self.terms.variables[j] = variable
        self.terms.inputs = max(self.terms.inputs, j + 1)
        self.columns_needed = max(self.columns_needed, variable + 1, -variable)
        out.kind, out.size, out.data, out.input = <Py_ssize_t>at[1], <Py_ssize_t>at[2], at + 3, j
        return 3 + out.size

    cdef int check(self, Table table) except -1:
        return require(self.columns_needed <= table.cells.columns, "A term names no column.")

    def evaluate(self, Table table not None, Py_ssize_t start, Py_ssize_t count):
        """Return the terms' values on `count` rows from `start`, with shape (rows, terms)."""
        self.check(table)
        require(0 <= start <= start + count <= table.cells.rows, "No such rows.")
        cdef double[:, ::1] out = np.empty((self.terms.count, count))
        cdef Arena scratch = Arena()
        cdef double* inputs = scratch.doubles(self.terms.inputs * TILE)
        if self.terms.count and count:
            with nogil:
                evaluate_rows(&self.terms, &table.cells, start, count, inputs, &out[0, 0])
        return out.base.T

    def gram(self, Table table not None, const double[::1] weights, const double[:, ::1] responses):
        """Return the weighted Gram matrix of the terms, followed by the responses."""
        cdef Py_ssize_t outputs = responses.shape[1], size = self.terms.count + outputs
        cdef Py_ssize_t padded = (size + LANES - 1) // LANES * LANES
        self.check(table)
        require(outputs > 0 and responses.shape[0] == table.cells.rows > 0, "y does not match X.")
        cdef double[:, ::1] out = np.empty((size, size))
        cdef const double* weight = per_row(weights, table)
        cdef Arena scratch = Arena()
        cdef double* inputs = scratch.doubles(self.terms.inputs * TILE)
        cdef double* unpacked = scratch.doubles(LANES * TILE)
        cdef double* packed = scratch.doubles(padded * TILE)
        cdef double* gram = scratch.doubles(padded * padded)
        with nogil:
            gram_rows(
                &self.terms, &table.cells, weight, &responses[0, 0], outputs, padded, inputs,
                unpacked, packed, gram, &out[0, 0],
            )
        return out.base

    def combine(
        self, Table table not None, const double[:, ::1] coefs, const double[::1] lowest,
        const double[::1] highest,
    ):
        """Return clip(basis @ coefs, lowest, highest), without building the basis."""
        cdef Py_ssize_t outputs = coefs.shape[1]
        self.check(table)
        require(
            coefs.shape[0] == self.terms.count > 0
            and lowest.shape[0] == highest.shape[0] == outputs > 0,
            "The coefficients do not match the terms and outputs.",
        )
        cdef double[:, ::1] out = np.empty((table.cells.rows, outputs))
        cdef Arena scratch = Arena()
        cdef double* tiles = scratch.doubles((1 + outputs + self.terms.inputs) * TILE)
        if out.shape[0]:
            with nogil:
                combine_rows(
                    &self.terms, &table.cells, &coefs[0, 0], &lowest[0], &highest[0], outputs,
                    tiles, &out[0, 0],
                )
        return out.base
