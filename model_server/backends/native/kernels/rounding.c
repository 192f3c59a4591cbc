/* Rounds each token's values to integers, a block at a time.

   For 16 bits, a block is scaled to a Euclidean length of at most LENGTH, as a block of weights is. By the
   Cauchy-Schwarz inequality, no sum of products of two blocks can then pass 2^31. */

#include "common.h"

#define LENGTH 46000.
#define LARGEST 32767.
#define ROWS_TO_ROUND 8

/* Floats without their signs are ordered as their bits are, and a compiler vectorizes the maximum of integers. */
INLINE float largest_of(const float *x, int64_t size) {
    union { float real; int32_t bits; } top = {0}, each;
    int32_t bits = 0;
    for (int64_t at = 0; at < size; at++) {
        each.real = fabsf(x[at]);
        bits = each.bits > bits ? each.bits : bits;
    }
    top.bits = bits;
    return top.real;
}

/* Each of these returns what one unit of the codes is worth, which is NaN if a value is not finite. */
INLINE float round_to_16_bits(int16_t *restrict codes, const float *restrict x, int64_t size) {
    double squares = sum_of(x, size, 0, 1);
    if (!(squares > 1e-60 && squares < INFINITY)) {
        memset(codes, 0, BLOCK * sizeof *codes);
        return squares < INFINITY ? 0.f : NAN;
    }
    double by_length = LENGTH / sqrt(squares), by_largest = LARGEST / largest_of(x, size);
    float factor = by_length < by_largest ? by_length : by_largest;
    for (int64_t at = 0; at < size; at++) codes[at] = (int32_t)rintf(x[at] * factor);
    memset(codes + size, 0, (BLOCK - size) * sizeof *codes);
    return 1 / factor;
}

/* 8-bit weights are stored with 128 added. A sum that begins at `start` takes that off again. */
INLINE float round_to_8_bits(int16_t *block, int32_t *start, const float *x, const float *shift, const float *gain, int64_t size) {
#if MULTIPLIES_BYTES
    int8_t *restrict codes = (int8_t *)block;
#else
    int16_t *restrict codes = block;
#endif
    float prepared[BLOCK];
    for (int64_t at = 0; at < size; at++) prepared[at] = (x[at] - shift[at]) * gain[at];
    float largest = largest_of(prepared, size), factor = 127 / largest;
    int32_t total = 0;
    if (!(largest > 1e-30f && largest < INFINITY)) size = 0;
    for (int64_t at = 0; at < size; at++) total += codes[at] = (int32_t)rintf(prepared[at] * factor);
    memset(codes + size, 0, (BLOCK - size) * sizeof *codes);
    *start = -128 * total;
    return size ? 1 / factor : largest < INFINITY ? 0.f : NAN;
}

typedef struct { int16_t *codes; float *scales; int32_t *starts; const float *x, *shift, *gain; int64_t rows, width; } Rounding;

static void round_rows(const void *given, int64_t item) {
    const Rounding *job = given;
    for (int64_t row = item * ROWS_TO_ROUND; row < least(job->rows, (item + 1) * ROWS_TO_ROUND); row++)
        for (int64_t first = 0; first < job->width; first += BLOCK) {
            int64_t place = first / BLOCK * job->rows + row, size = least(BLOCK, job->width - first);
            const float *x = job->x + row * job->width + first;
            int16_t *codes = job->codes + place * BLOCK;
            job->scales[place] = job->starts
                ? round_to_8_bits(codes, job->starts + place, x, job->shift + first, job->gain + first, size)
                : round_to_16_bits(codes, x, size);
        }
}

/* From x[rows][width] to codes[blocks][rows][BLOCK] and scales[blocks][rows]. If there are starts[blocks][rows], it
   rounds (x - shift) * gain to 8 bits. */
EXPORT int quantize(Pool *pool, const void *arguments) {
    const Rounding *job = arguments;
    pool_run(pool, round_rows, job, parts(job->rows, ROWS_TO_ROUND));
    return 0;
}
