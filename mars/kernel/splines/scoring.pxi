# Finds the move with the greatest fall in RSS, less the noise variance times its price.

# The state of a parent b has a column for each slot. For the slot's candidate c = b * factor, its
# linear partner l, the projection P off the basis and the residual r, the rows are:
cdef enum:
    NOISE  # the value of CC at or below which c counts as lying in the basis
    PRICE  # added to the price of each move at this slot; infinite where it is forbidden
    CC  # |Pc|^2; for a level, |c|^2
    CL  # Pc . Pl; for a level, its number of rows
    CR  # c . r, a row for each response. Then q . c for each unit direction q of the basis.

cdef enum MoveKind:  # the first four are also the columns of `prices`
    LINE
    SINGLE  # the slot's own hinge
    PAIR
    SUBSET  # priced per unit of the log of the number of subsets of its size
    MIRROR  # the reflection of the slot's hinge, priced as SINGLE

cdef double TIE = 1e-9  # a later candidate must win by this share, so rounding decides nothing

cdef struct Best:
    double score, gain
    Py_ssize_t parent, variable, slot, kind, response

cdef struct Ranking:  # the criterion, the parent and variable being scored, and the best so far
    const double* prices
    double variance, least_gain, least_rows
    Py_ssize_t parent, variable, stride, outputs, directions
    double* scratch
    Best best

cdef struct Level:
    double key
    Py_ssize_t slot


cdef inline void consider(
    Ranking* ranking, double gain, double price, Py_ssize_t slot, MoveKind kind,
    Py_ssize_t response,
) noexcept nogil:
    cdef double score = gain - ranking.variance * price
    if price < INFINITY and gain > ranking.least_gain and score - TIE * gain > ranking.best.score:
        ranking.best = Best(score, gain, ranking.parent, ranking.variable, slot, kind, response)


cdef inline INLINED score_knots(
    Ranking* ranking, const double* state, Py_ssize_t size, Py_ssize_t pivot
) noexcept nogil:
    """Score the line, and at each knot both hinges and their pair."""
    cdef Py_ssize_t k, r, stride = ranking.stride
    cdef const double* noise = state + NOISE * stride
    cdef const double* price = state + PRICE * stride
    cdef const double* cc = state + CC * stride
    cdef const double* cl = state + CL * stride
    cdef const double* cr
    cdef double* single = ranking.scratch
    cdef double* mirror = single + size
    cdef double* pair = mirror + size
    cdef double ll = cc[0], ll_noise = noise[0], lr, line = 0, sign, rest, norm, top
    cdef double per_line = 1 / ll if ll > ll_noise else 0  # 0 once the line lies in the basis
    cdef double variance = ranking.variance
    cdef double single_price = variance * ranking.prices[<int>SINGLE]
    cdef double pair_price = variance * ranking.prices[<int>PAIR]
    cdef long long improving = 0

    for k in range(3 * size):
        single[k] = 0
    for r in range(ranking.outputs):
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

    consider(ranking, line, price[0] + ranking.prices[<int>LINE], 0, LINE, 0)
    for k in range(size):  # most variables hold no better move, and this loop vectorises
        top = (single[k] if single[k] > mirror[k] else mirror[k]) - single_price
        rest = pair[k] - pair_price
        improving += (top if top > rest else rest) - variance * price[k] > ranking.best.score
    if improving:
        for k in range(1, size):
            consider(ranking, single[k], price[k] + ranking.prices[<int>SINGLE], k, SINGLE, 0)
            consider(ranking, mirror[k], price[k] + ranking.prices[<int>SINGLE], k, MIRROR, 0)
            consider(ranking, pair[k], price[k] + ranking.prices[<int>PAIR], k, PAIR, 0)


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
    Ranking* ranking, const double* state, Py_ssize_t size, Py_ssize_t response
) noexcept nogil:
    """Score each subset that is a prefix of the ordered levels; its slot is its length."""
    cdef Py_ssize_t i, k, stride = ranking.stride
    cdef double* explained = ranking.scratch
    cdef double* products = explained + size
    cdef Level* levels = <Level*>(products + size)
    cdef Py_ssize_t count = order_levels(state, stride, size, response, levels)
    cdef double* squares
    cdef const double* row
    cdef double total, mass = 0, noise = 0, rows = 0, all_rows = 0, log_subsets = -log(2)
    for k in range(count):
        explained[k] = products[k] = 0
        all_rows += state[CL * stride + levels[k].slot]
    for i in range(ranking.outputs + ranking.directions):
        row = state + (CR + i) * stride
        squares = products if i < ranking.outputs else explained
        total = 0
        for k in range(count):
            total += row[levels[k].slot]
            squares[k] += total * total
    for k in range(count - 1):
        mass += state[CC * stride + levels[k].slot]
        noise += state[NOISE * stride + levels[k].slot]
        rows += state[CL * stride + levels[k].slot]
        log_subsets += log((count - k) / (k + 1.0))
        if mass - explained[k] > noise and min(rows, all_rows - rows) >= ranking.least_rows:
            consider(
                ranking, products[k] / (mass - explained[k]),
                state[PRICE * stride] + ranking.prices[<int>LINE]
                + ranking.prices[<int>SUBSET] * log_subsets,
                k + 1, SUBSET, response,
            )


cdef VECTORISED score_parent(
    Ranking* ranking, const double* state, const Slots* slots, Py_ssize_t first, Py_ssize_t last
) noexcept nogil:
    cdef Py_ssize_t j, r, at, size
    for j in range(first, last):
        ranking.variable = j
        at = slots.starts[j]
        size = slots.starts[j + 1] - at
        if slots.pivots[j] >= 0:
            score_knots(ranking, state + at, size, slots.pivots[j])
        elif state[PRICE * ranking.stride + at] < INFINITY:
            for r in range(ranking.outputs):
                score_levels(ranking, state + at, size, r)
