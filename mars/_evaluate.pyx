"""Values, derivatives and least-squares parameters of an expression in postfix code.

Rows go through in blocks that stay in the first-level cache, each instruction as one vector
loop. Derivatives are accumulated backwards, so all of them cost about one more evaluation.
"""

from libc.math cimport (
    INFINITY, NAN, atan, copysign, cos, exp, fabs, floor, isfinite, log, pow, sin, sqrt, tan,
)
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
    #define VECTOR_VOID __attribute__((target_clones("avx512f", "avx2", "default"))) void
    #else
    #define VECTOR_VOID void
    #endif
    """
    ctypedef void vector_void "VECTOR_VOID"

OPERATIONS = (
    "const", "param", "column",
    "add", "sub", "mul", "div", "pow", "max", "min",
    "neg", "abs", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "arctan",
)

cdef enum:
    CONST, PARAM, COLUMN
    ADD, SUB, MUL, DIV, POW, MAX, MIN
    NEG, ABS, SQRT, EXP, LOG, SIN, COS, TAN, TANH, ARCTAN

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

cdef struct Table:
    const char* start
    Py_ssize_t rows, row_stride, column_stride

cdef struct Machine:
    Instruction* code
    int length, n_params
    char* kinds  # LINEAR or NONLINEAR, per parameter
    Table table
    Py_ssize_t loaded  # the first row of the block that `values` holds
    double* values  # a block per instruction
    double* adjoints  # a block per instruction
    double* slopes  # a block per parameter, and one for the residuals
    double* spare
    void* memory

cdef struct Normal:  # the normal equations at one point
    double* params
    double* gram
    double* gradient
    double rss


# Elementary functions without branches, so that loops over them vectorise. They are good to a few
# units in the last place on ordinary arguments, and the C library redoes all others.

cdef inline uint64_t to_bits(double x) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, &x, 8)
    return bits


cdef inline double from_bits(uint64_t bits) noexcept nogil:
    cdef double x = 0
    memcpy(&x, &bits, 8)
    return x


cdef inline double near_exp(double x) noexcept nogil:
    # Adding 1.5 * 2**52 rounds to an integer and leaves it in the low bits.
    cdef double shifted = x * 1.4426950408889634 + 6755399441055744.0
    cdef double k = shifted - 6755399441055744.0
    cdef double r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    cdef double s = r * r
    cdef double even = 1 / 2. + s * (1 / 24. + s * (1 / 720. + s * (
        1 / 40320. + s * (1 / 3628800. + s * (1 / 479001600.)))))
    cdef double odd = 1 / 6. + s * (1 / 120. + s * (1 / 5040. + s * (
        1 / 362880. + s * (1 / 39916800. + s * (1 / 6227020800.)))))
    return (1 + (r + s * (even + r * odd))) * from_bits((to_bits(shifted) + 1023) << 52)


cdef inline double near_log(double x) noexcept nogil:
    cdef uint64_t exponent = (to_bits(x) + 0x00095F619980C433ULL) >> 52  # carries at sqrt(2)
    cdef double m = from_bits(to_bits(x) - ((exponent - 1023) << 52))
    cdef double k = from_bits(exponent | 0x4330000000000000ULL) - 4503599627371519.0
    cdef double t = (m - 1) / (m + 1)
    cdef double s = t * t
    cdef double tail = s * (1 / 3. + s * (1 / 5. + s * (1 / 7. + s * (1 / 9. + s * (
        1 / 11. + s * (1 / 13. + s * (1 / 15. + s * (1 / 17. + s * (1 / 19.)))))))))
    return k * 0.6931471805599453 + 2 * (t + t * tail)


cdef inline double near_wave(double x, double lead) noexcept nogil:
    """Return sin(x + lead * pi)."""
    cdef double shifted = (x * 0.3183098861837907 + lead) + 6755399441055744.0
    cdef double k = (shifted - 6755399441055744.0) - lead
    cdef double r = x - k * 3.1415926534682512
    r = (r - k * 1.2154201012607932e-10) - k * 4.044532497591901e-21
    cdef double s = r * r
    cdef double tail = 1 / 6227020800. - s * (1 / 1307674368000. - s * (1 / 355687428096000. - s * (
        1 / 121645100408832000. - s * (1 / 51090942171709440000.))))
    tail = 1 / 6. - s * (1 / 120. - s * (1 / 5040. - s * (
        1 / 362880. - s * (1 / 39916800. - s * tail))))
    return from_bits(to_bits(r - r * s * tail) ^ (to_bits(shifted) << 63))


cdef vector_void exp_block(const double* x, double* out, int m) noexcept nogil:
    cdef int i
    cdef int64_t unusual = 0
    for i in range(m):
        out[i] = near_exp(x[i])
        unusual |= not fabs(x[i]) < 708
    if unusual:
        for i in range(m):
            if not fabs(x[i]) < 708:
                out[i] = 0 if x[i] < -746 else INFINITY if x[i] > 710 else exp(x[i])


cdef vector_void log_block(const double* x, double* out, int m) noexcept nogil:
    cdef int i
    cdef int64_t unusual = 0
    for i in range(m):
        out[i] = near_log(x[i])
        unusual |= not ((x[i] > 1e-300) & (x[i] < 1e300))
    if unusual:
        for i in range(m):
            if not 1e-300 < x[i] < 1e300:
                out[i] = NAN if x[i] < 0 else log(x[i])


cdef vector_void wave_block(const double* x, double* out, int m, bint cosine) noexcept nogil:
    cdef int i
    cdef int64_t unusual = 0
    cdef double lead = 0.5 * cosine
    for i in range(m):
        out[i] = near_wave(x[i], lead)
        unusual |= not fabs(x[i]) < 1e6
    if unusual:
        for i in range(m):
            if not fabs(x[i]) < 1e6:
                out[i] = cos(x[i]) if cosine else sin(x[i])


cdef vector_void tanh_block(const double* x, double* out, int m) noexcept nogil:
    cdef int i
    cdef double s, t, series
    for i in range(m):
        t = near_exp(-40 if fabs(x[i]) > 20 else -2 * fabs(x[i]))
        s = x[i] * x[i]
        series = x[i] * (1 - s * (1 / 3. - s * (2 / 15. - s * (
            17 / 315. - s * (62 / 2835. - s * (1382 / 155925.))))))
        out[i] = series if s < 0.0025 else copysign((1 - t) / (1 + t), x[i])


cdef vector_void power_block(
    const double* x, const double* p, double* out, double* spare, int m
) noexcept nogil:
    cdef int i
    log_block(x, spare, m)
    for i in range(m):
        spare[i] *= p[i]
    exp_block(spare, out, m)
    for i in range(m):
        if not fabs(spare[i]) < 708:
            out[i] = NAN if -INFINITY < x[i] < 0 and p[i] != floor(p[i]) else pow(x[i], p[i])


cdef inline bint is_small_half(Instruction* step) noexcept nogil:
    return step.op == CONST and fabs(step.number) <= 16 and (2 * step.number) % 1 == 0


cdef vector_void half_power_block(const double* x, double p, double* out, int m) noexcept nogil:
    """Raise to a multiple of one half, by multiplying."""
    cdef int i, whole = <int>fabs(p)
    if fabs(p) > whole:
        for i in range(m):
            out[i] = sqrt(x[i])
    else:
        for i in range(m):
            out[i] = 1
    for _ in range(whole):
        for i in range(m):
            out[i] *= x[i]
    if p < 0:
        for i in range(m):
            out[i] = 1 / out[i]


cdef inline int padded(int rows) noexcept nogil:
    return (rows + LANES - 1) // LANES * LANES


cdef inline int rows_from(Machine* machine, Py_ssize_t first) noexcept nogil:
    return <int>min(<Py_ssize_t>BLOCK, machine.table.rows - first)


cdef inline double* block_of(double* blocks, Py_ssize_t index) noexcept nogil:
    return blocks + index * BLOCK


cdef inline void load_column(
    Table* table, int column, Py_ssize_t first, int rows, double* out
) noexcept nogil:
    cdef int i
    cdef const char* start = table.start + column * table.column_stride + first * table.row_stride
    if table.row_stride == 8:
        memcpy(out, start, 8 * rows)
    else:
        for i in range(rows):
            memcpy(out + i, start + i * table.row_stride, 8)
    for i in range(rows, padded(rows)):
        out[i] = out[rows - 1]


cdef vector_void forward(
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
            load_column(&machine.table, step.index, first, rows, out)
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


cdef vector_void pass_left(Machine* machine, int at, int m) noexcept nogil:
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


cdef vector_void pass_right(Machine* machine, int at, int m) noexcept nogil:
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


cdef vector_void backward(Machine* machine, int m, int wanted) noexcept nogil:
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


cdef inline double dot(const double* a, const double* b, int m) noexcept nogil:
    cdef double[LANES] sums
    cdef int lane, i = 0
    for lane in range(LANES):
        sums[lane] = 0
    while i < m:
        for lane in range(LANES):
            sums[lane] += a[lane] * b[lane]
        a += LANES
        b += LANES
        i += LANES
    for lane in range(8):
        sums[lane] += sums[lane + 8]
    for lane in range(4):
        sums[lane] += sums[lane + 4]
    return (sums[0] + sums[2]) + (sums[1] + sums[3])


cdef vector_void accumulate(
    Machine* machine, const double* y, const double* roots, Normal* normal, int wanted, int changed
) noexcept nogil:
    """Sum the normal equations of the `wanted` kinds of parameter: the lower triangle only."""
    cdef int i, j, rows, m, k = machine.n_params
    cdef Py_ssize_t first = 0
    cdef double* residuals = block_of(machine.slopes, k)
    cdef double* fitted = block_of(machine.values, machine.length - 1)
    cdef double* seed = block_of(machine.adjoints, machine.length - 1)
    cdef double* slope
    memset(normal.gram, 0, sizeof(double) * k * k)
    memset(normal.gradient, 0, sizeof(double) * k)
    normal.rss = 0
    while first < machine.table.rows:
        rows = rows_from(machine, first)
        m = padded(rows)
        forward(machine, normal.params, first, changed)
        for i in range(rows):
            seed[i] = roots[first + i]
            residuals[i] = (y[first + i] - fitted[i]) * roots[first + i]
        for i in range(rows, m):
            seed[i] = residuals[i] = 0
        normal.rss += dot(residuals, residuals, m)
        if not normal.rss < INFINITY:
            normal.rss = INFINITY
            return
        backward(machine, m, wanted)
        for i in range(k):
            if machine.kinds[i] & wanted:
                slope = block_of(machine.slopes, i)
                normal.gradient[i] += dot(slope, residuals, m)
                for j in range(i + 1):
                    if machine.kinds[j] & wanted:
                        normal.gram[i * k + j] += dot(slope, block_of(machine.slopes, j), m)
        first += BLOCK


cdef double solve(
    Machine* machine, Normal* normal, int wanted, double damping, double* factor, double* step
) noexcept nogil:
    """Find the step, damped in the nonlinear parameters, and return the fall in RSS it promises.

    A parameter that the earlier ones make redundant keeps its value.
    """
    cdef int i, j, inner, k = machine.n_params
    cdef double total, diagonal, fall = 0
    for i in range(k):
        for j in range(i):
            total = normal.gram[i * k + j]
            for inner in range(j):
                total -= factor[i * k + inner] * factor[j * k + inner]
            factor[i * k + j] = total * factor[j * k + j]
        diagonal = normal.gram[i * k + i] if machine.kinds[i] & wanted else 0
        total = diagonal * (1 + damping) if machine.kinds[i] == NONLINEAR else diagonal
        step[i] = normal.gradient[i]
        for j in range(i):
            total -= factor[i * k + j] * factor[i * k + j]
            step[i] -= factor[i * k + j] * step[j]
        if 1e-14 * diagonal < total < INFINITY:
            factor[i * k + i] = 1 / sqrt(total)
            step[i] *= factor[i * k + i]
            fall += step[i] * step[i]
        else:
            memset(factor + i * k, 0, sizeof(double) * (i + 1))
            step[i] = 0
    for i in range(k - 1, -1, -1):
        for j in range(i + 1, k):
            step[i] -= factor[j * k + i] * step[j]
        step[i] *= factor[i * k + i]
    return fall


cdef void try_point(
    Machine* machine, const double* y, const double* roots, Normal* normal, double to_beat,
    double* factor, double* step,
) noexcept nogil:
    """Solve the linear parameters exactly, and complete the equations if the point is of use."""
    cdef int i, changed = ANY
    if machine.code[machine.length - 1].depends & LINEAR:
        for _ in range(4):
            accumulate(machine, y, roots, normal, LINEAR, changed)
            changed = LINEAR
            if normal.rss == INFINITY:
                return
            fall = solve(machine, normal, LINEAR, 0, factor, step)
            if normal.rss - fall > to_beat + 1e-10 * normal.rss:
                return
            for i in range(machine.n_params):
                normal.params[i] += step[i]
            if normal.rss - fall > 1e-10 * normal.rss:  # otherwise rounding hides what is left
                break
    accumulate(machine, y, roots, normal, ANY, changed)


cdef void minimise(
    Machine* machine, const double* y, const double* roots, Normal* best, Normal* trial,
    int iterations, double tolerance, double* factor, double* step,
) noexcept nogil:
    """Levenberg and Marquardt's method with variable projection."""
    cdef int i
    cdef double fall, damping = 1e-3
    try_point(machine, y, roots, best, INFINITY, factor, step)
    if best.rss == INFINITY:
        return
    for _ in range(iterations):
        fall = solve(machine, best, ANY, damping, factor, step)
        if not fall > tolerance * best.rss and damping < 1:
            fall = solve(machine, best, ANY, 1e-9, factor, step)  # damping hides a long valley
        if not fall > tolerance * best.rss:
            return
        for i in range(machine.n_params):
            trial.params[i] = best.params[i] + step[i]
        try_point(machine, y, roots, trial, best.rss, factor, step)
        if trial.rss < best.rss:
            damping *= 0.1 if best.rss - trial.rss > 0.5 * fall else 1
            best[0], trial[0] = trial[0], best[0]
        else:
            damping = max(10 * damping, 1e-7)


cdef bint crosses_zero(Machine* machine, const double* params, char* signs) noexcept nogil:
    cdef int i, at, rows
    cdef Py_ssize_t first = 0
    cdef Instruction* step
    cdef double* divisor
    while first < machine.table.rows:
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


cdef void* allocate(size_t size) except NULL:
    cdef void* memory = malloc(size + 1)
    if memory == NULL:
        raise MemoryError
    return memory


cdef class Program:
    """Checked postfix code: pairs of an index into `OPERATIONS` and an operand.

    The operand is the number of a "const", the index of a "param" or "column", and is
    otherwise ignored. Unless `project` is false, a fit solves the linear parameters exactly at
    each step. A program never changes, so threads may share it.
    """

    cdef Instruction* code
    cdef char* kinds
    cdef int length
    cdef readonly int n_params, n_columns

    def __cinit__(self, list code not None, int n_params, bint project=True):
        if len(code) % 2 or not 0 < len(code) <= 2_000_000 or not 0 <= n_params <= 30_000:
            raise ValueError("Malformed program: it has the wrong length.")
        self.length = len(code) // 2
        self.n_params = n_params
        self.code = <Instruction*>allocate(self.length * sizeof(Instruction))
        self.kinds = <char*>allocate(n_params)
        cdef int* scratch = <int*>allocate(self.length * sizeof(int))
        try:
            self.read(tuple(code), scratch)
            self.classify(scratch, project)
        finally:
            free(scratch)

    def __dealloc__(self):
        free(self.code)
        free(self.kinds)

    cdef void read(self, tuple code, int* stack) except *:
        cdef int at, arity, depth = 0
        cdef Instruction* step
        for at in range(self.length):
            step = self.code + at
            step.op = code[2 * at]
            step.number = code[2 * at + 1]
            step.left = step.index = 0
            arity = 0 if step.op < ADD else 2 if step.op < NEG else 1
            if not CONST <= step.op <= ARCTAN or depth < arity:
                raise ValueError(f"Malformed program: instruction {at} cannot run.")
            if step.op == PARAM or step.op == COLUMN:
                if not 0 <= step.number < (self.n_params if step.op == PARAM else 1 << 30):
                    raise ValueError(f"Malformed program: instruction {at} has a bad index.")
                step.index = <int>step.number
            if step.op == COLUMN:
                self.n_columns = max(self.n_columns, step.index + 1)
            depth -= arity
            if arity == 2:
                step.left = stack[depth]
            stack[depth] = at
            depth += 1
        if depth != 1:
            raise ValueError("Malformed program: it must leave one value.")

    cdef void classify(self, int* degrees, bint project) noexcept:
        """Mark, first come first served, parameters in which the program is jointly linear."""
        cdef int at
        cdef Instruction* step
        memset(self.kinds, NONLINEAR, self.n_params)
        for at in range(self.n_params if project else 0):
            self.kinds[at] = LINEAR
            if not self.is_linear(degrees):
                self.kinds[at] = NONLINEAR
        for at in range(self.length):
            step = self.code + at
            if step.op < ADD:
                step.depends = self.kinds[step.index] if step.op == PARAM else 0
            else:
                step.depends = self.code[at - 1].depends
                if step.op < NEG:
                    step.depends |= self.code[step.left].depends

    cdef bint is_linear(self, int* degrees) noexcept:
        cdef int at
        cdef Instruction* step
        for at in range(self.length):
            step = self.code + at
            if step.op < ADD:
                degrees[at] = step.op == PARAM and self.kinds[step.index] == LINEAR
                continue
            left = degrees[step.left] if step.op < NEG else 0
            right = degrees[at - 1]
            degrees[at] = left | right
            if step.op == MUL:
                if left and right:
                    return False
            elif step.op == DIV:
                if right:
                    return False
            elif degrees[at] and step.op not in (ADD, SUB, NEG):
                return False
        return True

    @property
    def linear(self):
        """Whether each parameter is among those that a fit solves exactly."""
        return [self.kinds[i] == LINEAR for i in range(self.n_params)]

    cdef void start(
        self, Machine* machine, const double[:, :] matrix, Py_ssize_t n_params, size_t extra
    ) except *:
        """Check the input and allocate, with `extra` numbers after the spare block."""
        if matrix.shape[1] < self.n_columns or n_params != self.n_params:
            raise ValueError(
                f"The program needs {self.n_columns} columns and {self.n_params} parameters."
            )
        machine.code, machine.kinds = self.code, self.kinds
        machine.length, machine.n_params = self.length, self.n_params
        machine.table.start = <const char*>&matrix[0, 0] if matrix.shape[0] and (
            matrix.shape[1]) else NULL
        machine.table.rows = matrix.shape[0]
        machine.table.row_stride = matrix.strides[0]
        machine.table.column_stride = matrix.strides[1]
        machine.loaded = -1
        cdef size_t blocks = 2 * self.length + self.n_params + 2
        machine.memory = allocate(8 * (blocks * BLOCK + extra) + 64)
        machine.values = <double*>((<size_t>machine.memory + 63) // 64 * 64)
        machine.adjoints = block_of(machine.values, self.length)
        machine.slopes = block_of(machine.adjoints, self.length)
        machine.spare = block_of(machine.slopes, self.n_params + 1)

    def evaluate(
        self, const double[:, :] matrix not None, const double[::1] params not None,
        double[::1] out not None, double[:, ::1] slopes=None,
    ):
        """Fill `out` with the values, and `slopes` (parameters, rows) with the derivatives."""
        cdef Machine machine
        cdef Py_ssize_t first = 0, n = matrix.shape[0]
        cdef int i, rows
        cdef bint differentiate = slopes is not None
        if out.shape[0] != n or (
            differentiate and (slopes.shape[0] != self.n_params or slopes.shape[1] != n)
        ):
            raise ValueError("The outputs have the wrong shape.")
        self.start(&machine, matrix, params.shape[0], 0)
        with nogil:
            while first < n:
                rows = rows_from(&machine, first)
                forward(&machine, &params[0] if self.n_params else NULL, first, ANY)
                memcpy(&out[first], block_of(machine.values, self.length - 1), 8 * rows)
                if differentiate:
                    for i in range(BLOCK):
                        block_of(machine.adjoints, self.length - 1)[i] = 1
                    backward(&machine, padded(rows), ANY)
                    for i in range(self.n_params):
                        memcpy(&slopes[i, first], block_of(machine.slopes, i), 8 * rows)
                first += BLOCK
        free(machine.memory)

    def fit(
        self, const double[:, :] matrix not None, const double[::1] y not None,
        const double[::1] root_weights not None, double[::1] params not None,
        int iterations, double tolerance, double[:, ::1] gram=None,
    ):
        """Move `params` towards the least weighted RSS and return it; infinity if undefined.

        Stops when a step promises less than `tolerance` times the RSS. `gram` receives J'WJ.
        """
        cdef Machine machine
        cdef Normal best, trial
        cdef Py_ssize_t i, j, n = matrix.shape[0], k = self.n_params
        if n == 0 or y.shape[0] != n or root_weights.shape[0] != n or (
            gram is not None and (gram.shape[0] != k or gram.shape[1] != k)
        ):
            raise ValueError("The arrays have the wrong shape.")
        self.start(&machine, matrix, params.shape[0], 3 * k * k + 5 * k)
        cdef double* step = machine.spare + BLOCK
        best.params, best.gradient = step + k, step + 2 * k
        trial.params, trial.gradient = step + 3 * k, step + 4 * k
        best.gram = step + 5 * k
        trial.gram = best.gram + k * k
        cdef double* factor = trial.gram + k * k
        for i in range(k):
            best.params[i] = params[i]
        with nogil:
            minimise(
                &machine, &y[0], &root_weights[0], &best, &trial, iterations, tolerance, factor,
                step,
            )
        for i in range(k):
            params[i] = best.params[i]
            if gram is not None:
                for j in range(i + 1):
                    gram[i, j] = gram[j, i] = best.gram[i * k + j]
        free(machine.memory)
        return best.rss

    def has_pole(self, const double[:, :] matrix not None, const double[::1] params not None):
        """Say whether a divisor takes both signs over the rows, or a value is not finite."""
        cdef Machine machine
        self.start(&machine, matrix, params.shape[0], self.length)
        cdef char* signs = <char*>(machine.spare + BLOCK)
        memset(signs, 0, self.length)
        with nogil:
            found = crosses_zero(&machine, &params[0] if self.n_params else NULL, signs)
        free(machine.memory)
        return found
