/* Exact sums, and extremes, of strided arrays of floats or doubles, in one pass over memory.

   A sum is held as a long fixed-point number, so neither threads nor vectors can change it. Terms
   reach it a block at a time. Adding 1.5 * 2^e to a term rounds it to a multiple of 2^(e-52), and
   leaves that multiple in the low bits of the result, where integer addition can sum it. What
   the rounding lost is exact, and is treated likewise. (This is the error-free extraction of Rump,
   Ogita and Oishi's accurate summation.) Two such digits hold all of most blocks. */

#include <omp.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum {
    BLOCK = 1024,    /* terms; their digits must sum to less than 2^63 */
    DIGIT_BITS = 51,
    HEADROOM = 6,    /* bits by which later blocks may grow before the scale has to */
    TOP_SCALE = 2046,
    LIMBS = 68,      /* of 32 bits, from 2^-1074 to past 2^63 times the greatest double */
    MAX_DIMS = 64,
};

/* One or two arrays of one shape, with the fastest dimension first and strides in bytes. */
typedef struct {
    int64_t size_a, size_b; /* of an element; size_b is 0 for one array */
    int64_t parts, team;    /* `parts` threads of the team have work */
    int64_t ndim, shape[MAX_DIMS], strides_a[MAX_DIMS], strides_b[MAX_DIMS];
} Layout;

typedef struct {
    __int128 limb[LIMBS]; /* wide enough to put off all carries until the end */
    double special;       /* the sum of the terms that are not finite */
    int scale;            /* the biased exponent that fitted the last block, or 0 */
} Sum;

typedef struct {
    int64_t least, greatest; /* as `ordered` gives them */
} Range;

INLINE uint64_t bits_of(double x) { uint64_t u; memcpy(&u, &x, 8); return u; }
INLINE double double_of(uint64_t u) { double x; memcpy(&x, &u, 8); return x; }
INLINE int exponent_of(double x) { return bits_of(x) >> 52 & 0x7ff; }

INLINE double load(const char *at, int64_t size) {
    return size == 4 ? *(const float *)at : *(const double *)at;
}

/* Add `digits` last places of a double whose biased exponent is `scale`. */
INLINE void deposit(Sum *sum, int64_t digits, int scale) {
    sum->limb[(scale - 1) / 32] += (__int128)digits * ((int64_t)1 << (scale - 1) % 32);
}

static void add_one(Sum *sum, double x) {
    const int exponent = exponent_of(x);
    const int64_t digits = (bits_of(x) & ((1ull << 52) - 1)) | (uint64_t)(exponent > 0) << 52;
    if (exponent == 0x7ff)
        sum->special += x;
    else
        deposit(sum, x < 0 ? -digits : digits, exponent > 0 ? exponent : 1);
}

typedef enum { COMPLETE, REST_LEFT, TOO_LARGE } Outcome;

/* Add two digits of each term, below `scale`. With `rest`, keep there what remains of each term.
   Without, add nothing unless that completes the block. */
INLINE Outcome extract(Sum *sum, int scale, int64_t n, double *restrict rest, const char *a,
                       int64_t size_a, const char *b, int64_t size_b) {
    const int low_scale = scale > DIGIT_BITS ? scale - DIGIT_BITS : 1;
    const uint64_t high_bits = (uint64_t)scale << 52 | 1ull << 51;
    const uint64_t low_bits = (uint64_t)low_scale << 52 | 1ull << 51;
    const double high = double_of(high_bits), low = double_of(low_bits);
    uint64_t high_sum = 0, low_sum = 0, strayed = 0, left = 0;
#pragma omp simd reduction(+ : high_sum, low_sum) reduction(| : strayed, left)
    for (int64_t i = 0; i < n; i++) {
        double x = load(a + i * size_a, size_a);
        if (size_b) x *= load(b + i * size_b, size_b);
        const double first = x + high;
        x -= first - high;
        const double second = x + low;
        x -= second - low;
        high_sum += bits_of(first);
        low_sum += bits_of(second);
        strayed |= bits_of(first) ^ high_bits;
        left |= bits_of(x);
        if (rest) rest[i] = x;
    }
    if (strayed >> 52) return TOO_LARGE;
    const Outcome outcome = left << 1 ? REST_LEFT : COMPLETE; /* -0.0 is nothing too */
    if (rest || outcome == COMPLETE) {
        deposit(sum, (int64_t)(high_sum - (uint64_t)n * high_bits), scale);
        deposit(sum, (int64_t)(low_sum - (uint64_t)n * low_bits), low_scale);
    }
    return outcome;
}

static int scale_for(const double *terms, int64_t n) {
    int32_t exponent = 0;
#pragma omp simd reduction(max : exponent)
    for (int64_t i = 0; i < n; i++) {
        const int32_t own = exponent_of(terms[i]);
        exponent = own > exponent ? own : exponent;
    }
    return exponent + 2 + HEADROOM;
}

/* Any block at all. It overwrites `terms`. */
static void add_buffered(Sum *sum, double *terms, int64_t n) {
    double other[BLOCK] __attribute__((aligned(64))), *rest = other;
    int scale = scale_for(terms, n);
    if (scale > TOP_SCALE) {
        for (int64_t i = 0; i < n; i++) add_one(sum, terms[i]);
        return;
    }
    sum->scale = scale;
    while (extract(sum, scale, n, rest, (const char *)terms, 8, NULL, 0) != COMPLETE) {
        double *const spare = terms;
        terms = rest, rest = spare;
        scale = scale_for(terms, n);
        sum->scale = 0; /* the next block is probably as wide, so do not guess */
    }
}

INLINE void add_block(Sum *sum, int64_t n, const char *a, int64_t step_a, int64_t size_a,
                      const char *b, int64_t step_b, int64_t size_b) {
    double terms[BLOCK] __attribute__((aligned(64)));
    const int contiguous = step_a == size_a && step_b == size_b;
    if (contiguous && sum->scale &&
        extract(sum, sum->scale, n, NULL, a, size_a, b, size_b) == COMPLETE)
        return;
    for (int64_t i = 0; i < n; i++)
        terms[i] = load(a + i * step_a, size_a) * (size_b ? load(b + i * step_b, size_b) : 1);
    add_buffered(sum, terms, n);
}

/* Integers that are ordered as the doubles are, with NaNs beyond the infinities. Its own inverse. */
INLINE int64_t ordered(int64_t bits) { return bits ^ (int64_t)((uint64_t)(bits >> 63) >> 1); }

INLINE void widen(Range *range, int64_t n, const char *a, int64_t step, int64_t size) {
    int64_t least = range->least, greatest = range->greatest;
#pragma omp simd reduction(min : least) reduction(max : greatest)
    for (int64_t i = 0; i < n; i++) {
        const int64_t key = ordered((int64_t)bits_of(load(a + i * step, size)));
        least = key < least ? key : least;
        greatest = key > greatest ? key : greatest;
    }
    *range = (Range){least, greatest};
}

typedef void Visit(void *state, const Layout *l, int64_t n, const char *a, const char *b);

/* Each branch is compiled for its own constants. */
static void visit_sum(void *sum, const Layout *l, int64_t n, const char *a, const char *b) {
    const int64_t step_a = l->strides_a[0], step_b = l->strides_b[0];
#define CASE(A, B)                                                                             \
    if (l->size_a == A && l->size_b == B && step_a == A && step_b == B)                        \
        return add_block(sum, n, a, A, A, b, B, B)
    CASE(8, 0); CASE(8, 8); CASE(4, 0); CASE(4, 4);
#undef CASE
    add_block(sum, n, a, step_a, l->size_a, b, step_b, l->size_b);
}

static void visit_range(void *range, const Layout *l, int64_t n, const char *a, const char *b) {
    (void)b;
    if (l->size_a == 8 && l->strides_a[0] == 8) return widen(range, n, a, 8, 8);
    if (l->size_a == 4 && l->strides_a[0] == 4) return widen(range, n, a, 4, 4);
    widen(range, n, a, l->strides_a[0], l->size_a);
}

/* Visit one of `l->parts` equal parts of the points, in blocks that stay within a row. */
static void walk(const Layout *l, int64_t part, const char *a, const char *b, Visit *visit,
                 void *state) {
    int64_t count = 1, at[MAX_DIMS];
    for (int d = 0; d < l->ndim; d++) count *= l->shape[d];
    const int64_t first = count * part / l->parts, last = count * (part + 1) / l->parts;
    int64_t offset_a = 0, offset_b = 0;
    for (int64_t d = 0, rest = first; d < l->ndim; rest /= l->shape[d++]) {
        at[d] = rest % l->shape[d];
        offset_a += at[d] * l->strides_a[d], offset_b += at[d] * l->strides_b[d];
    }
    for (int64_t left = last - first, n; left > 0; left -= n) {
        n = l->shape[0] - at[0];
        n = n > left ? left : n;
        n = n > BLOCK ? BLOCK : n;
        visit(state, l, n, a + offset_a, b + offset_b);
        for (int64_t d = 0, by = n; d < l->ndim; d++, by = 1) {
            const int wraps = at[d] + by == l->shape[d];
            const int64_t moved = wraps ? -at[d] : by;
            at[d] += moved, offset_a += moved * l->strides_a[d], offset_b += moved * l->strides_b[d];
            if (!wraps) break;
        }
    }
}

static int team_for(const Layout *l) {
    const int allowed = l->parts > 1 ? omp_get_max_threads() : 1;
    return l->team < allowed ? l->team : allowed;
}

/* Writes the finite terms' sum, in two's complement, lowest byte first. Returns the others'. */
double exact_sum(const Layout *l, const char *a, const char *b, uint8_t bytes[4 * LIMBS]) {
    Sum total = {0};
#pragma omp parallel for schedule(static, 1) num_threads(team_for(l))
    for (int64_t part = 0; part < l->parts; part++) {
        Sum sum = {0};
        walk(l, part, a, b ? b : a, visit_sum, &sum);
#pragma omp critical(exact_sum)
        {
            for (int n = 0; n < LIMBS; n++) total.limb[n] += sum.limb[n];
            total.special += sum.special;
        }
    }
    __int128 carry = 0;
    for (int n = 0; n < LIMBS; n++) {
        carry += total.limb[n];
        for (int byte = 0; byte < 4; byte++, carry >>= 8) bytes[4 * n + byte] = (uint8_t)carry;
    }
    return total.special;
}

/* Writes the least and the greatest value. One of them is a NaN if any value is. */
void extremes(const Layout *l, const char *a, double result[2]) {
    int64_t least = INT64_MAX, greatest = INT64_MIN;
#pragma omp parallel for schedule(static, 1) num_threads(team_for(l)) \
    reduction(min : least) reduction(max : greatest)
    for (int64_t part = 0; part < l->parts; part++) {
        Range range = {least, greatest};
        walk(l, part, a, a, visit_range, &range);
        least = range.least, greatest = range.greatest;
    }
    result[0] = double_of((uint64_t)ordered(least));
    result[1] = double_of((uint64_t)ordered(greatest));
}

int max_threads(void) { return omp_get_max_threads(); }

/* A child of fork() would wait for ever for threads that it does not have. */
int end_threads(void) { return omp_pause_resource_all(omp_pause_soft); }
