"""The spline kernel: the steps of the forward pass, by rank-one Cholesky updates.

kernel/splines/ holds the loops over rows and the scoring of knots. All loops release the GIL.
docs/method.md has the algebra. Only `Table` and `Basis`, which saved files reach, check shapes.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, floor, log, sqrt
from libc.stdint cimport uint8_t, uint32_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

from collections import namedtuple

import numpy as np

cdef extern from *:
    "#define FUSE_WITH_AVX2 1"

include "kernel/common.pxi"
include "kernel/splines/table.pxi"
include "kernel/splines/basis.pxi"
include "kernel/splines/grid.pxi"
include "kernel/splines/sums.pxi"
include "kernel/splines/scoring.pxi"
include "kernel/splines/residuals.pxi"
include "kernel/splines/elimination.pxi"

cdef enum:
    FIRST_CAPACITY = 64  # terms; most searches end sooner
    UPDATES_WORTH_THREADS = 400_000  # fewer take less time than waking a thread
    SCORING_DEPTH = 16  # scoring a slot costs about as much as updating so many numbers

cdef struct Parent:
    double* state  # see scoring.pxi
    Py_ssize_t term

Move = namedtuple("Move", "score gain parent variable factors levels", module=__name__)


cdef VECTORISED absorb(
    double* state, const Slots* slots, Py_ssize_t first, Py_ssize_t last, Py_ssize_t outputs,
    Py_ssize_t m, const double* products, const double* projection,
) noexcept nogil:
    """Give each candidate its entry u for direction m, and apply the rank-one update.

    `products` holds term m . c. `projection` is q . y, followed by row m of the Cholesky factor.
    """
    cdef const double* row = projection + outputs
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


cdef double sum_of_squares(const double* values, Py_ssize_t count, Py_ssize_t stride) noexcept:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(count):
        total += values[i * stride] * values[i * stride]
    return total


cdef class Candidates:
    """A basis B that grows, and every (parent, variable, knot) that could join it.

    It starts from `factor` = [L⁻¹Bᵀy | L], with L the Cholesky factor of B's Gram matrix. A step is
    `best`, then `append` and `absorb` for each term of the move. A candidate lies in the basis once
    projection leaves no more than `in_span` of its square.
    """

    cdef Grid grid
    cdef object workers
    cdef list ranges  # the same for any number of threads, since ties are broken within each
    cdef Arena memory
    cdef list state_memory
    cdef double[:, ::1] rows  # of `factor`: each in the order of a slot's state from CR on
    cdef Parent* parents
    cdef double in_span
    cdef Py_ssize_t size, max_terms, outputs, parent_count
    cdef readonly Py_ssize_t absorbed  # the terms that the candidates are up to date with

    def __cinit__(self, Grid grid, factor, double in_span, Py_ssize_t max_terms, workers):
        self.grid, self.workers, self.ranges = grid, workers, grid.split(SCORING_DEPTH, 1)
        self.in_span, self.max_terms, self.state_memory = in_span, max_terms, []
        self.size = self.absorbed = len(factor)
        self.outputs = factor.shape[1] - self.size
        self.reserve(factor)

    cdef inline Py_ssize_t state_size(self, Py_ssize_t directions) noexcept nogil:
        return (CR + self.outputs + directions) * self.grid.slots.total

    cdef void reserve(self, factor) except *:
        """Make room for about twice the terms. The parents move one at a time."""
        cdef Py_ssize_t a, size = self.size
        cdef Py_ssize_t room = max(min(max(2 * size, FIRST_CAPACITY), self.max_terms), size + 2)
        cdef Arena memory = Arena(), own
        cdef Parent* parents = <Parent*>memory.allocate(room * sizeof(Parent))
        for a in range(self.parent_count):
            PyErr_CheckSignals()
            own = Arena()
            parents[a] = Parent(own.doubles(self.state_size(room)), self.parents[a].term)
            with nogil:
                memcpy(parents[a].state, self.parents[a].state, 8 * self.state_size(self.absorbed))
            self.parents[a], self.state_memory[a] = parents[a], own
        rows = np.zeros((room, self.outputs + room))
        rows[:size, : self.outputs + size] = factor
        self.memory, self.rows, self.parents = memory, rows, parents

    cdef list run(self, task, Py_ssize_t depth):
        """Run a task that touches `depth` numbers for each slot, on every range of variables."""
        cdef bint large = self.grid.slots.total * depth > UPDATES_WORTH_THREADS
        return run_tasks(task, self.ranges, self.workers if large else None)

    cdef inline void update(
        self, Py_ssize_t parent, Py_ssize_t m, const double* products, Py_ssize_t first,
        Py_ssize_t last,
    ) noexcept nogil:
        absorb(
            self.parents[parent].state, &self.grid.slots, first, last, self.outputs, m,
            products, &self.rows[m, 0],
        )

    @property
    def bytes_used(self):
        """The memory that the states of the parents, and of one more, fill at this size."""
        return 8 * self.state_size(self.size) * (self.parent_count + 1)

    @property
    def factor(self):
        return self.rows.base[: self.size, : self.outputs + self.size]

    def add_parent(self, Py_ssize_t term, const double[:, ::1] sums, const double[::1] prices):
        """Make a term a parent, from its full scan against the absorbed terms."""
        cdef Py_ssize_t k, size = self.absorbed, total = self.grid.slots.total
        cdef Py_ssize_t parent = self.parent_count, moments = size + self.outputs
        cdef Arena own = Arena()
        cdef double* state = own.doubles(self.state_size(self.rows.shape[0]))
        for k in range(total):
            state[CC * total + k] = sums[moments + SQUARE, k]
            state[CL * total + k] = sums[moments + CROSS, k]
            state[NOISE * total + k] = sums[moments + SQUARE, k] * self.in_span
        memcpy(state + CR * total, &sums[size, 0], 8 * self.outputs * total)
        self.state_memory.append(own)
        self.parents[parent] = Parent(state, term)
        self.parent_count += 1
        self.set_prices(parent, prices)

        def task(Py_ssize_t first, Py_ssize_t last):
            cdef Py_ssize_t m
            with nogil:
                for m in range(size):
                    self.update(parent, m, &sums[m, 0], first, last)

        self.run(task, size * size // 2)

    def set_prices(self, Py_ssize_t parent, const double[::1] prices):
        """Set what each of a parent's slots adds to a move's price; infinity forbids the slot."""
        cdef Py_ssize_t total = self.grid.slots.total
        memcpy(self.parents[parent].state + PRICE * total, &prices[0], 8 * total)

    def absorb(self, const double[:, ::1] sums, bint full):
        """Update the candidates for the next term, from its scan against the parents.

        A `full` scan is against all terms up to itself.
        """
        cdef Py_ssize_t m = self.absorbed

        def task(Py_ssize_t first, Py_ssize_t last):
            cdef Py_ssize_t a
            with nogil:
                for a in range(self.parent_count):
                    self.update(a, m, &sums[self.parents[a].term if full else a, 0], first, last)

        self.run(task, self.parent_count * m)
        self.absorbed += 1

    def best(
        self, const double[:, ::1] prices, double variance, double least_gain, double least_rows,
        bint reflected,
    ):
        """Return the move with the greatest fall in RSS less variance * price.

        prices[0] is for the first parent, the constant, and prices[1] for the others, whose subsets
        need `least_rows` on each side. Returns None if no move gains more than `least_gain`.
        A pair is a hinge and its mirror if `reflected`. Otherwise it is the line and the hinge,
        which span the same space, and of which pruning can leave the line.
        """
        require(variance > 0, "The noise variance is not positive.")  # NaN would look like no move

        def task(Py_ssize_t first, Py_ssize_t last):
            cdef Arena scratch = Arena()
            cdef Ranking ranking = Ranking(
                NULL, variance, least_gain, 0, 0, 0, self.grid.slots.total, self.outputs, self.size,
                scratch.doubles(4 * self.grid.longest), Best(-INFINITY, 0, 0, 0, 0, 0, 0),
            )
            cdef Py_ssize_t a
            with nogil:
                for a in range(self.parent_count):
                    ranking.parent, ranking.prices = a, &prices[min(a, 1), 0]
                    ranking.least_rows = least_rows if a else 0
                    score_parent(&ranking, self.parents[a].state, &self.grid.slots, first, last)
            cdef Best b = ranking.best
            return b.score, b.gain, b.parent, b.variable, b.slot, b.kind, b.response

        found = self.run(task, self.parent_count * SCORING_DEPTH)
        top = max(found)
        if top[0] == -INFINITY:
            return None
        score, gain, parent, variable, slot, kind, response = min(
            [one for one in found if one[0] >= top[0] - TIE * top[1]], key=lambda one: one[2:4]
        )
        if kind == PAIR:
            pair = [(slot, False), (slot, True)] if reflected else [(0, False), (slot, False)]
            return Move(score, gain, parent, variable, pair, [])
        if kind != SUBSET:
            return Move(score, gain, parent, variable, [(slot, kind == MIRROR)], [])
        cdef Py_ssize_t k, size = self.grid.size_of(variable)
        cdef Arena scratch = Arena()
        cdef Level* levels = <Level*>scratch.allocate(size * sizeof(Level))
        cdef const double* state = self.state(parent, variable, 0)
        size = order_levels(state, self.grid.slots.total, size, response, levels)
        order = [levels[k].slot for k in range(size)]
        side = self.rarer_side(state, order[:slot], order[slot:])
        return Move(score, gain, parent, variable, [(0, False)], side)

    def main_effect(self, Py_ssize_t variable, Py_ssize_t level):
        """Return the unpriced move that adds a variable's line, or one level of a category."""
        cdef const double* own = self.state(0, variable, level)
        cdef Py_ssize_t k, stride = self.grid.slots.total
        cdef double gain = sum_of_squares(own + CR * stride, self.outputs, stride)
        gain = gain / own[CC * stride] if own[CC * stride] > own[NOISE * stride] else 0
        side = []
        if self.grid.slots.pivots[variable] < 0:
            others = [k for k in range(self.grid.size_of(variable)) if k != level]
            side = self.rarer_side(own - level, [level], others)
        return Move(gain, gain, 0, variable, [(0, False)], side)

    cdef list rarer_side(self, const double* state, list inside, list outside):
        """Return the side of a split with fewer rows, so that the levels' names do not matter."""
        cdef const double* rows = state + CL * self.grid.slots.total
        cdef Py_ssize_t k
        fewer = sum([rows[k] for k in outside]) < sum([rows[k] for k in inside])
        return outside if fewer else inside

    cdef double* state(self, Py_ssize_t parent, Py_ssize_t variable, Py_ssize_t slot) noexcept:
        return self.parents[parent].state + self.grid.slots.starts[variable] + slot

    def append(self, move, Py_ssize_t slot, bint mirrored):
        """Append one of a move's terms, and return the fall in RSS, or None if B spans it.

        A candidate's entries for the directions so far are its row of L.
        """
        cdef Py_ssize_t parent = move.parent, variable = move.variable, m = self.size
        cdef Py_ssize_t i, outputs = self.outputs, depth = CR + outputs + m
        cdef const double* state
        cdef Arena scratch = Arena()
        cdef double* own = scratch.doubles(depth)
        memset(own, 0, 8 * depth)
        for k in move.levels or [slot]:
            state = self.state(parent, variable, k)
            for i in range(depth):
                own[i] += state[i * self.grid.slots.total]
        if move.levels:  # whose CC is not projected
            own[CC] -= sum_of_squares(own + CR + outputs, m, 1)
        elif mirrored:
            self.reflect(own, parent, variable, slot)
        if not own[CC] > 0.5 * own[NOISE]:
            return None
        if m == self.rows.shape[0]:
            self.reserve(self.factor)
        cdef double* row = &self.rows[m, 0]
        memcpy(row, own + CR, 8 * (outputs + m))
        row[outputs + m] = sqrt(own[CC])
        for i in range(outputs):
            row[i] /= row[outputs + m]
        self.size += 1
        return sum_of_squares(row, outputs, 1)

    cdef reflect(self, double* hinge, Py_ssize_t parent, Py_ssize_t variable, Py_ssize_t slot):
        """Turn a hinge's state into its mirror's.

        Right hinge - left hinge = line - (knot - least value) * parent.
        """
        cdef const double* line = self.state(parent, variable, 0)
        cdef const double* knots = self.grid.slots.knots + self.grid.slots.starts[variable]
        cdef double side = -1 if slot < self.grid.slots.pivots[variable] else 1
        cdef Py_ssize_t i, stride = self.grid.slots.total, term = self.parents[parent].term
        hinge[NOISE] += line[NOISE * stride]
        hinge[CC] = hinge[CC] - 2 * side * hinge[CL] + line[CC * stride]
        for i in range(CR, CR + self.outputs + self.size):
            hinge[i] -= side * line[i * stride]
        for i in range(self.outputs, self.outputs + term + 1):
            hinge[CR + i] += side * (knots[slot] - knots[0]) * self.rows[term, i]
