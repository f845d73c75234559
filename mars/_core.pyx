"""The spline kernel: scans knots with rank-one Cholesky updates. kernel/ holds its row loops.

Each function fills arrays that its caller owns, without the GIL. docs/method.md has the algebra.
"""

from libc.math cimport INFINITY, log
from libc.stdlib cimport qsort

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__) \\
        && __GNUC__ >= 12
    #define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", \\
        "default"))) void
    #elif defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
    #define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default"))) void
    #else
    #define VECTORISED void
    #endif
    #if defined(__GNUC__)
    #define INLINED __attribute__((always_inline)) void
    #define keep_loop() __asm__ volatile("")
    #define prefetch(address) __builtin_prefetch(address, 0, 2)
    #else
    #define INLINED void
    #define keep_loop() ((void)0)
    #define prefetch(address) ((void)0)
    #endif
    """
    # Return types that mean void, and attach an attribute to the function.
    ctypedef void VECTORISED
    ctypedef void INLINED
    # Stops gcc from vectorising across a loop's iterations, so that it does so within each.
    void keep_loop() noexcept nogil
    void prefetch(const void* address) noexcept nogil

include "kernel/scratch.pxi"
include "kernel/table.pxi"
include "kernel/basis.pxi"
include "kernel/sums.pxi"

# A parent b has one array, with a column for each slot. For the slot's candidate c = b * factor,
# its linear partner l, the projection P off the basis and the residual r, the rows are:
cpdef enum State:
    NOISE  # the value of CC at or below which c counts as lying in the basis
    PRICE  # what the policy charges for this slot; infinite where it is forbidden
    CC  # |Pc|^2; for a level, |c|^2
    CL  # Pc . Pl; for a level, its number of rows
    CR  # c . r, a row for each response. Then q . c for each unit direction q of the basis.

cpdef enum Move:  # the first four are also the columns of `prices`
    LINE
    SINGLE  # the slot's own hinge
    PAIR
    SUBSET  # priced per unit of the log of the number of subsets of its size
    MIRROR  # the reflection of the slot's hinge, priced as SINGLE

cdef double TIE = 1e-9  # a later candidate must win by this share, so rounding decides nothing

cdef struct Choice:
    double score, gain
    Py_ssize_t parent, variable, slot, move, response

cdef struct Contest:
    const double* prices
    double variance, least_gain, least_rows
    Py_ssize_t parent, variable, stride, outputs, directions
    double* scratch
    Choice best

cdef struct Level:
    double key
    Py_ssize_t slot


cdef VECTORISED absorb(
    double* state, const Slots* slots, Py_ssize_t first, Py_ssize_t last, Py_ssize_t outputs,
    Py_ssize_t m, const double* products, const double* row, const double* projection,
) noexcept nogil:
    """Give each candidate its entry u for direction m, and apply the rank-one update.

    `products` holds term m . c, `row` is the term's row of the Cholesky factor, and `projection`
    is q . y.
    """
    cdef Py_ssize_t stride = slots.total, start = slots.starts[first], stop = slots.starts[last]
    cdef double* earlier = state + (CR + outputs) * stride
    cdef double* u = earlier + m * stride
    cdef double* cc = state + CC * stride
    cdef double* cl = state + CL * stride
    cdef const double* q
    cdef double a, b, c, d
    cdef Py_ssize_t j, k, r, i = 0
    for k in range(start, stop):
        u[k] = products[k]
    while i + 4 <= m:  # four directions a pass, to store u less often
        q = earlier + i * stride
        a, b, c, d = row[i], row[i + 1], row[i + 2], row[i + 3]
        for k in range(start, stop):
            u[k] -= a * q[k] + b * q[stride + k] + c * q[2 * stride + k] + d * q[3 * stride + k]
        i += 4
    for i in range(i, m):
        a = row[i]
        for k in range(start, stop):
            u[k] -= a * earlier[i * stride + k]
    a = 1 / row[m]
    for k in range(start, stop):
        u[k] *= a
    for r in range(outputs):
        a = projection[r]
        for k in range(start, stop):
            state[(CR + r) * stride + k] -= u[k] * a
    for j in range(first, last):
        if slots.pivots[j] >= 0:
            a = u[slots.starts[j]]
            for k in range(slots.starts[j], slots.starts[j + 1]):
                cc[k] -= u[k] * u[k]
                cl[k] -= u[k] * a


cdef inline void offer(
    Contest* contest, double gain, double price, Py_ssize_t slot, Move move, Py_ssize_t response
) noexcept nogil:
    cdef double score = gain - contest.variance * price
    if price < INFINITY and gain > contest.least_gain and score - TIE * gain > contest.best.score:
        contest.best = Choice(score, gain, contest.parent, contest.variable, slot, move, response)


cdef inline INLINED score_knots(
    Contest* contest, const double* state, Py_ssize_t size, Py_ssize_t pivot
) noexcept nogil:
    """Offer the line, and at each knot both hinges and their pair."""
    cdef Py_ssize_t k, r, stride = contest.stride
    cdef const double* noise = state + NOISE * stride
    cdef const double* price = state + PRICE * stride
    cdef const double* cc = state + CC * stride
    cdef const double* cl = state + CL * stride
    cdef const double* cr
    cdef double* single = contest.scratch
    cdef double* mirror = single + size
    cdef double* pair = mirror + size
    cdef double ll = cc[0], ll_noise = noise[0], lr, line = 0, sign, rest, norm, top
    cdef double per_line = 1 / ll if ll > ll_noise else 0  # 0 once the line lies in the basis
    cdef double variance = contest.variance
    cdef double single_price = variance * contest.prices[<int>SINGLE]
    cdef double pair_price = variance * contest.prices[<int>PAIR]
    cdef long long contenders = 0

    for k in range(3 * size):
        single[k] = 0
    for r in range(contest.outputs):
        cr = state + (CR + r) * stride
        lr = cr[0]
        line += lr * lr * per_line
        for k in range(size):
            single[k] += cr[k] * cr[k]
        if per_line:
            for k in range(size):
                rest = cr[k] + (lr if k < pivot else -lr)
                mirror[k] += rest * rest
            for k in range(size):
                rest = cr[k] - cl[k] * per_line * lr
                pair[k] += rest * rest
    for k in range(size):
        rest = single[k] / cc[k]
        single[k] = rest if cc[k] > noise[k] else 0
    if per_line:
        for k in range(size):
            sign = 2 if k < pivot else -2
            norm = cc[k] + sign * cl[k] + ll
            rest = mirror[k] / norm
            mirror[k] = rest if norm > noise[k] + ll_noise else 0
        for k in range(size):
            norm = cc[k] - cl[k] * (cl[k] * per_line)
            rest = line + pair[k] / norm
            pair[k] = rest if norm > noise[k] else 0
    else:
        pair = single  # the line is in, so one hinge spans the pair

    offer(contest, line, price[0] + contest.prices[<int>LINE], 0, LINE, 0)
    for k in range(size):  # most variables hold no contender, and this loop vectorises
        top = (single[k] if single[k] > mirror[k] else mirror[k]) - single_price
        rest = pair[k] - pair_price
        contenders += (top if top > rest else rest) - variance * price[k] > contest.best.score
    if contenders:
        for k in range(1, size):
            offer(contest, single[k], price[k] + contest.prices[<int>SINGLE], k, SINGLE, 0)
            offer(contest, mirror[k], price[k] + contest.prices[<int>SINGLE], k, MIRROR, 0)
            offer(contest, pair[k], price[k] + contest.prices[<int>PAIR], k, PAIR, 0)


cdef int by_key(const void* left, const void* right) noexcept nogil:
    cdef const Level* a = <const Level*>left
    cdef const Level* b = <const Level*>right
    if a.key != b.key:
        return -1 if a.key < b.key else 1
    return -1 if a.slot < b.slot else 1


cdef Py_ssize_t order_levels(
    const double* state, Py_ssize_t stride, Py_ssize_t size, Py_ssize_t response, Level* levels
) noexcept nogil:
    """Sort the levels that occur by mean residual, shrunk by one row, and return their number."""
    cdef Py_ssize_t k, count = 0
    cdef double mass = 0, rows = 0
    for k in range(size):
        mass += state[CC * stride + k]
        rows += state[CL * stride + k]
    for k in range(size):
        if state[CC * stride + k] > 0:
            levels[count].key = (
                state[(CR + response) * stride + k] / (state[CC * stride + k] + mass / rows)
            )
            levels[count].slot = k
            count += 1
    qsort(levels, count, sizeof(Level), by_key)
    return count


cdef void score_levels(
    Contest* contest, const double* state, Py_ssize_t size, Py_ssize_t response
) noexcept nogil:
    """Offer each subset that is a prefix of the ordered levels; its slot is its length."""
    cdef Py_ssize_t i, k, stride = contest.stride
    cdef double* explained = contest.scratch
    cdef double* reach = explained + size
    cdef Level* levels = <Level*>(reach + size)
    cdef Py_ssize_t count = order_levels(state, stride, size, response, levels)
    cdef double* squares
    cdef const double* row
    cdef double total, mass = 0, noise = 0, rows = 0, all_rows = 0, log_subsets = -log(2)
    for k in range(count):
        explained[k] = reach[k] = 0
        all_rows += state[CL * stride + levels[k].slot]
    for i in range(contest.outputs + contest.directions):
        row = state + (CR + i) * stride
        squares = reach if i < contest.outputs else explained
        total = 0
        for k in range(count):
            total += row[levels[k].slot]
            squares[k] += total * total
    for k in range(count - 1):
        mass += state[CC * stride + levels[k].slot]
        noise += state[NOISE * stride + levels[k].slot]
        rows += state[CL * stride + levels[k].slot]
        log_subsets += log((count - k) / (k + 1.0))
        if mass - explained[k] > noise and min(rows, all_rows - rows) >= contest.least_rows:
            offer(
                contest, reach[k] / (mass - explained[k]),
                state[PRICE * stride] + contest.prices[<int>LINE]
                + contest.prices[<int>SUBSET] * log_subsets,
                k + 1, SUBSET, response,
            )


cdef VECTORISED score_parent(
    Contest* contest, const double* state, const Slots* slots, Py_ssize_t first, Py_ssize_t last
) noexcept nogil:
    cdef Py_ssize_t j, r, at, size
    for j in range(first, last):
        contest.variable = j
        at = slots.starts[j]
        size = slots.starts[j + 1] - at
        if slots.pivots[j] >= 0:
            score_knots(contest, state + at, size, slots.pivots[j])
        elif state[PRICE * contest.stride + at] < INFINITY:
            for r in range(contest.outputs):
                score_levels(contest, state + at, size, r)


cdef class Candidates:
    """Keeps every (parent, variable, knot) up to date with the basis, and finds the best.

    `factor` is the basis's Cholesky factor and `projections` holds q . y; the caller fills their
    row m before direction m is absorbed. Calls on disjoint ranges of variables may overlap.
    """

    cdef Grid grid
    cdef const double[:, ::1] factor
    cdef const double[:, ::1] projections
    cdef Scratch storage
    cdef double** states
    cdef list owners
    cdef Py_ssize_t parents, outputs, capacity

    def __cinit__(
        self, Grid grid not None, const double[:, ::1] factor, const double[:, ::1] projections
    ):
        self.grid, self.factor, self.projections, self.owners = grid, factor, projections, []
        self.capacity, self.outputs = projections.shape[0], projections.shape[1]
        require(
            factor.shape[0] == factor.shape[1] == self.capacity and self.outputs > 0,
            "The factor does not match the projections.",
        )
        self.storage = Scratch(self.capacity)
        self.states = <double**>self.storage.data

    def add_parent(self, double[:, ::1] state):
        """Take on a parent whose rows up to CR hold the sums before any projection."""
        require(
            self.parents < self.capacity and state.shape[1] == self.grid.slots.total
            and state.shape[0] == CR + self.outputs + self.capacity,
            "The parent's state does not match the grid.",
        )
        self.owners.append(state)
        self.states[self.parents] = &state[0, 0]
        self.parents += 1

    def absorb_direction(
        self, Py_ssize_t m, const double[:, ::1] products, list rows not None, Py_ssize_t first,
        Py_ssize_t last,
    ):
        """Update the first parents: products[rows[a]] is term m . c for those of parent a."""
        cdef Py_ssize_t a, count = len(rows)
        cdef Scratch scratch = Scratch(count)
        cdef Py_ssize_t* at = <Py_ssize_t*>scratch.data
        self.check(products, first, last)
        require(0 <= m < self.capacity and count <= self.parents, "No such direction or parent.")
        for a in range(count):
            at[a] = rows[a]
            require(0 <= at[a] < products.shape[0], "No such row of products.")
        with nogil:
            for a in range(count):
                self.update(a, m, &products[at[a], 0], first, last)

    def absorb_basis(
        self, Py_ssize_t size, const double[:, ::1] products, Py_ssize_t first, Py_ssize_t last
    ):
        """Bring the newest parent up to date: products[m] is term m . c for its candidates."""
        cdef Py_ssize_t m
        self.check(products, first, last)
        require(size <= min(self.capacity, products.shape[0]) and self.parents, "No such basis.")
        with nogil:
            for m in range(size):
                self.update(self.parents - 1, m, &products[m, 0], first, last)

    cdef int check(self, const double[:, ::1] sums, Py_ssize_t first, Py_ssize_t last) except -1:
        self.grid.check_range(first, last)
        return require(sums.shape[1] == self.grid.slots.total, "Products lack slots.")

    cdef inline void update(
        self, Py_ssize_t a, Py_ssize_t m, const double* products, Py_ssize_t first, Py_ssize_t last
    ) noexcept nogil:
        absorb(
            self.states[a], &self.grid.slots, first, last, self.outputs, m, products,
            &self.factor[m, 0], &self.projections[m, 0],
        )

    def best(
        self, Py_ssize_t size, const double[:, ::1] prices, double variance, double least_gain,
        double least_rows, Py_ssize_t first, Py_ssize_t last,
    ):
        """Maximise the fall in RSS less variance * price, for a basis of `size` terms.

        prices[0] is for the first parent, the constant, and prices[1] for the others, whose subsets
        need `least_rows` on each side. Returns (score, gain, parent, variable, slot, move,
        response), with a score of -inf when nothing gains more than `least_gain`.
        """
        self.grid.check_range(first, last)
        require(
            size <= self.capacity and prices.shape[0] == 2 and prices.shape[1] == SUBSET + 1
            and variance > 0,
            "The prices or the size do not match.",
        )
        cdef Scratch scratch = Scratch(4 * self.grid.longest)
        cdef Contest contest = Contest(
            NULL, variance, least_gain, 0, 0, 0, self.grid.slots.total, self.outputs, size,
            scratch.data, Choice(-INFINITY, 0, 0, 0, 0, 0, 0),
        )
        cdef Py_ssize_t a
        with nogil:
            for a in range(self.parents):
                contest.parent = a
                contest.prices = &prices[min(a, 1), 0]
                contest.least_rows = least_rows if a else 0
                score_parent(&contest, self.states[a], &self.grid.slots, first, last)
        cdef Choice best = contest.best
        return (
            best.score, best.gain, best.parent, best.variable, best.slot, best.move, best.response
        )

    def ordered_levels(self, Py_ssize_t parent, Py_ssize_t variable, Py_ssize_t response):
        """Return the levels in the order whose prefixes `best` scored."""
        self.grid.check_range(variable, variable + 1)
        require(0 <= parent < self.parents and 0 <= response < self.outputs, "No such parent.")
        cdef const Slots* slots = &self.grid.slots
        cdef Py_ssize_t k, at = slots.starts[variable], size = slots.starts[variable + 1] - at
        cdef Scratch scratch = Scratch(2 * size)
        cdef Level* levels = <Level*>scratch.data
        size = order_levels(self.states[parent] + at, slots.total, size, response, levels)
        return [levels[k].slot for k in range(size)]
