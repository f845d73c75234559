# Runs postfix code on a block of rows: forwards for its values, backwards for its derivatives.

from libc.math cimport INFINITY, atan, fabs, floor, isfinite, sqrt, tan
from libc.string cimport memcpy, memset

OPERATIONS = (
    "const", "param", "column",
    "add", "sub", "mul", "div", "pow", "max", "min",
    "neg", "abs", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "arctan", "floor", "fill",
)

cdef enum:
    CONST, PARAM, COLUMN
    ADD, SUB, MUL, DIV, POW, MAX, MIN
    NEG, ABS, SQRT, EXP, LOG, SIN, COS, TAN, TANH, ARCTAN, FLOOR, FILL

cdef enum:
    BLOCK = 128
    LANES = 16  # blocks are padded to a multiple of this
    LINEAR = 1  # bits that say which kinds of parameter an instruction depends on
    NONLINEAR = 2
    ANY = 3

cdef struct Instruction:
    int op
    int left  # of a binary operation; the other argument is always the instruction before
    int index  # of a parameter or a column
    int depends
    double number

cdef struct Matrix:
    const char* data
    Py_ssize_t rows, row_stride, column_stride

cdef struct Machine:
    Instruction* code
    int length, n_params
    char* kinds  # LINEAR or NONLINEAR, per parameter
    Matrix matrix
    Py_ssize_t loaded  # the first row of the block that `values` holds
    double* values  # a block per instruction
    double* adjoints  # a block per instruction
    double* slopes  # a block per parameter, and one for the residuals
    double* spare


cdef inline bint is_small_half(Instruction* step) noexcept nogil:
    return step.op == CONST and fabs(step.number) <= 16 and (2 * step.number) % 1 == 0


cdef inline int padded(int rows) noexcept nogil:
    return (rows + LANES - 1) // LANES * LANES


cdef inline int rows_from(Machine* machine, Py_ssize_t first) noexcept nogil:
    return <int>min(<Py_ssize_t>BLOCK, machine.matrix.rows - first)


cdef inline double* block_of(double* blocks, Py_ssize_t index) noexcept nogil:
    return blocks + index * BLOCK


cdef inline void load_column(
    Matrix* matrix, int column, Py_ssize_t first, int rows, double* out
) noexcept nogil:
    cdef int i
    cdef const char* start = matrix.data + column * matrix.column_stride + first * matrix.row_stride
    if matrix.row_stride == 8:
        memcpy(out, start, 8 * rows)
    else:
        for i in range(rows):
            memcpy(out + i, start + i * matrix.row_stride, 8)
    for i in range(rows, padded(rows)):
        out[i] = out[rows - 1]


cdef VECTORISED forward(
    Machine* machine, const double* params, Py_ssize_t first, int changed
) noexcept nogil:
    """Fill the values of a block. If it is loaded already, redo only what has `changed`."""
    cdef int i, at, rows = rows_from(machine, first), m = padded(rows)
    cdef Instruction* step
    cdef double number
    cdef double *out
    cdef double *a
    cdef double *b
    for at in range(machine.length):
        step = machine.code + at
        if machine.loaded == first and not step.depends & changed:
            continue
        out = block_of(machine.values, at)
        a = block_of(machine.values, step.left)
        b = block_of(machine.values, max(at - 1, 0))
        if step.op == CONST or step.op == PARAM:
            if step.op == PARAM or machine.loaded < 0:
                number = step.number if step.op == CONST else params[step.index]
                for i in range(BLOCK):
                    out[i] = number
        elif step.op == COLUMN:
            load_column(&machine.matrix, step.index, first, rows, out)
        elif step.op == ADD:
            for i in range(m):
                out[i] = a[i] + b[i]
        elif step.op == SUB:
            for i in range(m):
                out[i] = a[i] - b[i]
        elif step.op == MUL:
            for i in range(m):
                out[i] = a[i] * b[i]
        elif step.op == DIV:
            for i in range(m):
                out[i] = a[i] / b[i]
        elif step.op == POW:
            if is_small_half(step - 1):
                half_power_block(a, b[0], out, m)
            else:
                power_block(a, b, out, machine.spare, m)
        elif step.op == MAX:
            for i in range(m):
                out[i] = a[i] if (a[i] > b[i]) | (a[i] != a[i]) else b[i]
        elif step.op == MIN:
            for i in range(m):
                out[i] = a[i] if (a[i] < b[i]) | (a[i] != a[i]) else b[i]
        elif step.op == NEG:
            for i in range(m):
                out[i] = -b[i]
        elif step.op == ABS:
            for i in range(m):
                out[i] = fabs(b[i])
        elif step.op == FLOOR:
            for i in range(m):
                out[i] = floor(b[i])
        elif step.op == FILL:
            for i in range(m):
                out[i] = b[i] if b[i] == b[i] else step.number
        elif step.op == SQRT:
            for i in range(m):
                out[i] = sqrt(b[i])
        elif step.op == EXP:
            exp_block(b, out, m)
        elif step.op == LOG:
            log_block(b, out, m)
        elif step.op == SIN or step.op == COS:
            wave_block(b, out, m, step.op == COS)
        elif step.op == TANH:
            tanh_block(b, out, m)
        elif step.op == TAN:
            for i in range(m):
                out[i] = tan(b[i])
        else:
            for i in range(m):
                out[i] = atan(b[i])
    machine.loaded = first


cdef VECTORISED pass_left(Machine* machine, int at, int m) noexcept nogil:
    """Carry a binary instruction's adjoint to its first argument."""
    cdef int i
    cdef Instruction* step = machine.code + at
    cdef double* up = block_of(machine.adjoints, at)
    cdef double* out = block_of(machine.adjoints, step.left)
    cdef double* a = block_of(machine.values, step.left)
    cdef double* b = block_of(machine.values, at - 1)
    cdef double* value = block_of(machine.values, at)
    if step.op == ADD or step.op == SUB:
        memcpy(out, up, 8 * m)
    elif step.op == MUL:
        for i in range(m):
            out[i] = up[i] * b[i]
    elif step.op == DIV:
        for i in range(m):
            out[i] = up[i] / b[i]
    elif step.op == POW and is_small_half(step - 1):
        half_power_block(a, b[0] - 1, out, m)
        for i in range(m):
            out[i] *= up[i] * b[i]
    elif step.op == POW:
        for i in range(m):
            out[i] = up[i] * b[i] * value[i] / a[i]
    else:
        for i in range(m):
            out[i] = up[i] if value[i] != b[i] else 0


cdef VECTORISED pass_right(Machine* machine, int at, int m) noexcept nogil:
    """Carry an instruction's adjoint to its last argument."""
    cdef int i
    cdef Instruction* step = machine.code + at
    cdef double* up = block_of(machine.adjoints, at)
    cdef double* out = block_of(machine.adjoints, at - 1)
    cdef double* a = block_of(machine.values, step.left)
    cdef double* b = block_of(machine.values, at - 1)
    cdef double* value = block_of(machine.values, at)
    if step.op == ADD:
        memcpy(out, up, 8 * m)
    elif step.op == SUB or step.op == NEG:
        for i in range(m):
            out[i] = -up[i]
    elif step.op == MUL:
        for i in range(m):
            out[i] = up[i] * a[i]
    elif step.op == DIV:
        for i in range(m):
            out[i] = -up[i] * value[i] / b[i]
    elif step.op == POW:
        log_block(a, out, m)
        for i in range(m):
            out[i] *= up[i] * value[i]
    elif step.op == MAX or step.op == MIN:
        for i in range(m):
            out[i] = up[i] if value[i] == b[i] else 0
    elif step.op == ABS:
        for i in range(m):
            out[i] = -up[i] if b[i] < 0 else up[i]
    elif step.op == FLOOR:
        memset(out, 0, 8 * m)
    elif step.op == FILL:
        for i in range(m):
            out[i] = up[i] if b[i] == b[i] else 0
    elif step.op == SQRT:
        for i in range(m):
            out[i] = 0.5 * up[i] / value[i]
    elif step.op == EXP:
        for i in range(m):
            out[i] = up[i] * value[i]
    elif step.op == LOG:
        for i in range(m):
            out[i] = up[i] / b[i]
    elif step.op == SIN:
        wave_block(b, out, m, True)
        for i in range(m):
            out[i] *= up[i]
    elif step.op == COS:
        wave_block(b, out, m, False)
        for i in range(m):
            out[i] *= -up[i]
    elif step.op == TAN:
        for i in range(m):
            out[i] = up[i] * (1 + value[i] * value[i])
    elif step.op == TANH:
        for i in range(m):
            out[i] = up[i] * (1 - value[i] * value[i])
    else:
        for i in range(m):
            out[i] = up[i] / (1 + b[i] * b[i])


cdef VECTORISED backward(Machine* machine, int m, int wanted) noexcept nogil:
    """Fill the slopes of the `wanted` kinds of parameter, from the last instruction's adjoint."""
    cdef int i, at
    cdef Instruction* step
    cdef double* up
    cdef double* out
    for at in range(machine.n_params):
        if machine.kinds[at] & wanted:
            memset(block_of(machine.slopes, at), 0, 8 * m)
    for at in range(machine.length - 1, -1, -1):
        step = machine.code + at
        if not step.depends & wanted:
            continue
        if step.op == PARAM:
            up = block_of(machine.adjoints, at)
            out = block_of(machine.slopes, step.index)
            for i in range(m):
                # Zero times infinity, as in sqrt(b*x) at x = 0, marks a row that b cannot move.
                out[i] += up[i] if fabs(up[i]) < INFINITY else 0
            continue
        if step.op < NEG and machine.code[step.left].depends & wanted:
            pass_left(machine, at, m)
        if machine.code[at - 1].depends & wanted:
            pass_right(machine, at, m)


cdef bint crosses_zero(Machine* machine, const double* params, char* signs) noexcept nogil:
    cdef int i, at, rows
    cdef Py_ssize_t first = 0
    cdef Instruction* step
    cdef double* divisor
    while first < machine.matrix.rows:
        rows = rows_from(machine, first)
        forward(machine, params, first, ANY)
        for at in range(machine.length):
            step = machine.code + at
            if step.op == DIV:
                divisor = block_of(machine.values, at - 1)
            elif step.op == POW and block_of(machine.values, at - 1)[0] < 0:
                divisor = block_of(machine.values, step.left)
            elif step.op == TAN:
                divisor = machine.spare
                wave_block(block_of(machine.values, at - 1), divisor, rows, True)
            else:
                continue
            for i in range(rows):
                signs[at] |= (divisor[i] >= 0) + 2 * (divisor[i] <= 0)
            if signs[at] == 3:
                return True
        divisor = block_of(machine.values, machine.length - 1)
        for i in range(rows):
            if not isfinite(divisor[i]):
                return True
        first += BLOCK
    return False
