# Elementary functions without branches, so that loops over them vectorise. They are good to a few
# units in the last place on ordinary arguments, and the C library redoes all others.

from libc.math cimport INFINITY, NAN, copysign, cos, exp, fabs, floor, log, pow, sin, sqrt
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy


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


cdef VECTORISED exp_block(const double* x, double* out, int m) noexcept nogil:
    cdef int i
    cdef int64_t unusual = 0
    for i in range(m):
        out[i] = near_exp(x[i])
        unusual |= not fabs(x[i]) < 708
    if unusual:
        for i in range(m):
            if not fabs(x[i]) < 708:
                out[i] = 0 if x[i] < -746 else INFINITY if x[i] > 710 else exp(x[i])


cdef VECTORISED log_block(const double* x, double* out, int m) noexcept nogil:
    cdef int i
    cdef int64_t unusual = 0
    for i in range(m):
        out[i] = near_log(x[i])
        unusual |= not ((x[i] > 1e-300) & (x[i] < 1e300))
    if unusual:
        for i in range(m):
            if not 1e-300 < x[i] < 1e300:
                out[i] = NAN if x[i] < 0 else log(x[i])


cdef VECTORISED wave_block(const double* x, double* out, int m, bint cosine) noexcept nogil:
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


cdef VECTORISED tanh_block(const double* x, double* out, int m) noexcept nogil:
    cdef int i
    cdef double s, t, series
    for i in range(m):
        t = near_exp(-40 if fabs(x[i]) > 20 else -2 * fabs(x[i]))
        s = x[i] * x[i]
        series = x[i] * (1 - s * (1 / 3. - s * (2 / 15. - s * (
            17 / 315. - s * (62 / 2835. - s * (1382 / 155925.))))))
        out[i] = series if s < 0.0025 else copysign((1 - t) / (1 + t), x[i])


cdef VECTORISED power_block(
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


cdef VECTORISED half_power_block(const double* x, double p, double* out, int m) noexcept nogil:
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
