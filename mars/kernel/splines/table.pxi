# Reads the caller's matrix where it lies, in any layout, and applies each column's rules.

cdef enum:
    TILE = 256  # rows at a time: a few columns of them fit the first-level cache
    LANES = 8  # doubles in the widest vector

cdef enum:
    RANKS, FILL, PERIOD, LOWER, UPPER, RULE_COUNT

cdef struct Cells:
    const char* data
    const double* rules
    Py_ssize_t rows, columns, row_stride, column_stride
    bint single


cdef class Table:
    """A float64 or float32 matrix, and `ColumnRules.table` for it.

    Variable j is column j, and variable ~j is 1 where column j is missing.
    """

    cdef Cells cells
    cdef tuple arguments

    def __cinit__(self, matrix, const double[:, ::1] rules):
        cdef const double[:, :] doubles
        cdef const float[:, :] singles
        cdef Cells* cells = &self.cells
        cells.single = matrix.itemsize == sizeof(float)
        cells.rows, cells.columns = matrix.shape
        cells.row_stride, cells.column_stride = matrix.strides
        require(
            rules.shape[0] == cells.columns > 0 and rules.shape[1] == RULE_COUNT,
            "The rules do not match the columns.",
        )
        cells.rules = &rules[0, 0]
        self.arguments = matrix, rules.base
        if cells.rows and cells.single:
            singles = matrix
            cells.data = <const char*>&singles[0, 0]
        elif cells.rows:
            doubles = matrix
            cells.data = <const char*>&doubles[0, 0]

    def __reduce__(self):
        return Table, self.arguments


cdef const double* per_row(const double[::1] values, Table table) except? NULL:
    """Return the address of a value for each row, or NULL for None."""
    if values is None:
        return NULL
    require(values.shape[0] == table.cells.rows > 0, "An array does not match the rows.")
    return &values[0]


cdef inline bint is_plain(const Cells* cells, Py_ssize_t variable) noexcept nogil:
    """Say whether a variable can be used as it lies. A fill of NaN means that no rule acts."""
    if variable < 0 or cells.single:
        return False
    return cells.rules[variable * RULE_COUNT + FILL] != cells.rules[variable * RULE_COUNT + FILL]


cdef inline INLINED load(
    const Cells* cells, Py_ssize_t variable, Py_ssize_t start, const int* picks, Py_ssize_t count,
    double* out,
) noexcept nogil:
    """Read rows start + picks[i] of a variable, or with no picks, the rows from start on."""
    cdef Py_ssize_t i, stride = cells.row_stride
    cdef Py_ssize_t column = variable if variable >= 0 else ~variable
    cdef const char* top = cells.data + column * cells.column_stride + start * stride
    cdef const double* rule = cells.rules + column * RULE_COUNT
    cdef double unseen = rule[RANKS] if rule[RANKS] else INFINITY
    cdef double x, fill = rule[FILL], period = rule[PERIOD]
    cdef double lower = rule[LOWER], upper = rule[UPPER]
    if cells.single:
        for i in range(count):
            out[i] = (<const float*>(top + (picks[i] if picks else i) * stride))[0]
    elif picks:
        for i in range(count):
            out[i] = (<const double*>(top + picks[i] * stride))[0]
    else:
        for i in range(count):
            out[i] = (<const double*>(top + i * stride))[0]
    if variable < 0:
        for i in range(count):
            out[i] = 1.0 if out[i] != out[i] else 0.0
        return
    if fill != fill:
        return
    if period:
        for i in range(count):
            x = out[i] if out[i] < unseen else fill
            out[i] = x - period * floor(x / period)
    for i in range(count):
        x = out[i] if out[i] < unseen else fill  # NaN is not below anything
        x = x if x > lower else lower
        out[i] = x if x < upper else upper
