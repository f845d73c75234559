# Fits a program's parameters by least squares.

from libc.math cimport INFINITY, sqrt
from libc.string cimport memset

cdef struct Normal:  # the normal equations at one point
    double* params
    double* gram
    double* gradient
    double rss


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


cdef VECTORISED accumulate(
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
    while first < machine.matrix.rows:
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
