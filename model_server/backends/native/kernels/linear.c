/* Matrix multiplication in 16-bit integers. anaume/bundle/program.py describes how the weights are laid out.

   Each token's values are rounded in blocks, and so are each output's weights. A block is scaled to a Euclidean length
   of at most LENGTH. By the Cauchy-Schwarz inequality, no sum of products of two blocks can then pass 2^31. */

#include "common.h"

#define BLOCK 256
#define PANEL 32
#define LENGTH 46000.
#define LARGEST 32767.
/* This many rows stay in the cache while the weights pass by. */
#define CHUNK 144
#define ROWS_TO_ROUND 8

/* Multiplies pairs of 16-bit integers, and adds both products to each sum. A tile's sums fill the vector registers. */
#if LANES == 16
#include <immintrin.h>
#define TILE 12
INLINE Ints add_pairs(Ints sums, Ints a, Ints b) { return (Ints)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b); }
#elif LANES == 8
#include <immintrin.h>
#define TILE 6
INLINE Ints add_pairs(Ints sums, Ints a, Ints b) { return sums + (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
#else
#define TILE 4
typedef uint32_t Unsigned __attribute__((vector_size(4 * LANES)));
INLINE Ints low_half(Ints a) { return (Ints)((Unsigned)a << 16) >> 16; }
INLINE Ints add_pairs(Ints sums, Ints a, Ints b) { return sums + low_half(a) * low_half(b) + (a >> 16) * (b >> 16); }
#endif

/* Returns what one unit of the codes is worth, which is NaN if a value is not finite. */
INLINE float round_block(int16_t *restrict codes, const float *restrict x, int64_t size) {
    double total = sum_of(x, size, 0, 1);
    float largest = 0;
    if (!(total > 1e-60 && total < INFINITY)) {
        memset(codes, 0, BLOCK * sizeof *codes);
        return total < INFINITY ? 0.f : NAN;
    }
    /* Floats without their signs are ordered as their bits are, and a compiler vectorizes the maximum of integers. */
    int32_t top = 0;
    for (int64_t at = 0; at < size; at++) {
        union { float real; int32_t bits; } each = {fabsf(x[at])};
        top = each.bits > top ? each.bits : top;
    }
    memcpy(&largest, &top, sizeof top);
    double by_length = LENGTH / sqrt(total), by_largest = LARGEST / largest;
    float factor = by_length < by_largest ? by_length : by_largest;
    for (int64_t at = 0; at < size; at++) codes[at] = (int32_t)rintf(x[at] * factor);
    memset(codes + size, 0, (BLOCK - size) * sizeof *codes);
    return 1 / factor;
}

typedef struct { int16_t *codes; float *scales; const float *x; int64_t rows, width; } Rounding;

static void round_rows(const void *given, int64_t item) {
    const Rounding *job = given;
    for (int64_t row = item * ROWS_TO_ROUND; row < least(job->rows, (item + 1) * ROWS_TO_ROUND); row++)
        for (int64_t start = 0; start < job->width; start += BLOCK) {
            int64_t place = start / BLOCK * job->rows + row;
            const float *x = job->x + row * job->width + start;
            job->scales[place] = round_block(job->codes + place * BLOCK, x, least(BLOCK, job->width - start));
        }
}

/* From x[rows][width] to codes[blocks][rows][BLOCK] and scales[blocks][rows]. */
EXPORT void quantize(Pool *pool, int16_t *codes, float *scales, const float *x, int64_t rows, int64_t width) {
    pool_run(pool, round_rows, &(Rounding){codes, scales, x, rows, width}, parts(rows, ROWS_TO_ROUND));
}

/* One block of some rows, times that block of two vectors of a panel's outputs. */
typedef struct {
    float *out;
    const int16_t *codes, *weights;
    const float *scales, *weight_scales;
    int64_t pairs;
    /* Meanwhile it fetches a share of the next block of weights from memory, this many bytes at each step. */
    uintptr_t ahead, stride;
} Tile;

INLINE void multiply_rows(const Tile *tile, const int rows) {
    Ints sums[TILE][2];
    UNROLL for (int row = 0; row < rows; row++) sums[row][0] = sums[row][1] = (Ints){0};
    for (int64_t pair = 0; pair < tile->pairs; pair++) {
        const Ints *weights = (const Ints *)(tile->weights + pair * 2 * PANEL);
        Ints left = weights[0], right = weights[1];
        __builtin_prefetch((const void *)(tile->ahead + pair * tile->stride), 0, 2);
        UNROLL for (int row = 0; row < rows; row++) {
            int32_t two;
            memcpy(&two, tile->codes + row * BLOCK + 2 * pair, sizeof two);
            sums[row][0] = add_pairs(sums[row][0], two + (Ints){0}, left);
            sums[row][1] = add_pairs(sums[row][1], two + (Ints){0}, right);
        }
    }
    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int side = 0; side < 2; side++) {
            Floats scales = ((const Floats *)tile->weight_scales)[side] * tile->scales[row];
            ((Floats *)(tile->out + row * PANEL))[side] += __builtin_convertvector(sums[row][side], Floats) * scales;
        }
}

/* The sums stay in registers only if the compiler knows how many there are. */
static __attribute__((noinline)) void multiply_tile(const Tile *tile, int64_t rows) {
#define CASE(count) case count: multiply_rows(tile, count < TILE ? count : TILE); break;
    switch (rows) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12) }
}

INLINE float logistic(float x) { return 1 / (1 + exponential(-x)); }

/* The tail of the normal distribution is formula 7.1.26 of Abramowitz and Stegun, which is within 1e-7. */
INLINE float gelu(float x) {
    float t = 1 / (1 + 0.231641888f * fabsf(x));
    float series = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    float tail = 0.5f * series * exponential(-0.5f * x * x);
    return x * (x > 0 ? 1 - tail : tail);
}

/* In the order of ACTIVATIONS in kernels.py. */
static void activate(float *values, int64_t count, int64_t kind) {
#define EACH(result) for (int64_t at = 0; at < count; at++) { float x = values[at]; values[at] = (result); } break
    switch (kind) {
    case 1: EACH(gelu(x));
    case 2: EACH(x * logistic(1.595769122f * x * (1 + 0.044715f * x * x)));
    case 3: EACH(x < 0 ? 0 : x);
    case 4: EACH(x * logistic(x));
    case 5: EACH(2 * logistic(2 * x) - 1);
    }
}

typedef struct {
    float *out;
    const int16_t *codes; const float *scales;
    const int16_t *weights; const float *weight_scales, *bias;
    int64_t rows, width, outputs, activation, chunks, groups;
} Product;

static void multiply_panel(const Product *job, int64_t first, int64_t rows, int64_t panel) {
    float out[CHUNK][PANEL] __attribute__((aligned(64)));
    int64_t pairs = parts(job->width, 2), blocks = parts(job->width, BLOCK), tiles = parts(rows, TILE);
    for (int64_t row = 0; row < rows; row++) memcpy(out[row], job->bias + panel * PANEL, sizeof out[row]);
    for (int64_t block = 0; block < blocks; block++) {
        const int16_t *weights = job->weights + (panel * pairs + block * BLOCK / 2) * 2 * PANEL;
        Tile tile = {.pairs = least(BLOCK / 2, pairs - block * BLOCK / 2)};
        tile.ahead = (uintptr_t)(weights + tile.pairs * 2 * PANEL);
        tile.stride = parts(2 * PANEL * sizeof *weights, tiles * PANEL / (2 * LANES));
        for (int64_t index = 0; index < tiles; index++)
            for (int64_t column = 0; column < PANEL; column += 2 * LANES) {
                int64_t row = index * rows / tiles, place = block * job->rows + first + row;
                tile.out = &out[row][column];
                tile.codes = job->codes + place * BLOCK, tile.scales = job->scales + place;
                tile.weights = weights + 2 * column;
                tile.weight_scales = job->weight_scales + (panel * blocks + block) * PANEL + column;
                multiply_tile(&tile, (index + 1) * rows / tiles - row);
                tile.ahead += tile.pairs * tile.stride;
            }
    }
    activate(*out, rows * PANEL, job->activation);
    int64_t columns = least(PANEL, job->outputs - panel * PANEL);
    for (int64_t row = 0; row < rows; row++) {
        float *target = job->out + (first + row) * job->outputs + panel * PANEL;
        columns == PANEL ? memcpy(target, out[row], sizeof out[row]) : memcpy(target, out[row], columns * sizeof(float));
    }
}

static void multiply_panels(const void *given, int64_t item) {
    const Product *job = given;
    int64_t chunk = item / job->groups, group = item % job->groups, panels = parts(job->outputs, PANEL);
    int64_t first = chunk * job->rows / job->chunks, rows = (chunk + 1) * job->rows / job->chunks - first;
    for (int64_t panel = group * panels / job->groups; panel < (group + 1) * panels / job->groups; panel++)
        multiply_panel(job, first, rows, panel);
}

/* out[rows][outputs] = activation(x times the weights, plus the bias), where `quantize` has rounded x. */
EXPORT void linear(Pool *pool, float *out, const int16_t *codes, const float *scales, const int16_t *weights,
                   const float *weight_scales, const float *bias, int64_t rows, int64_t width, int64_t outputs,
                   int64_t activation) {
    /* Panels side by side are one stream from memory. Several such groups for each thread even out their loads. */
    int64_t chunks = parts(rows, CHUNK), groups = least(parts(outputs, PANEL), 4 * pool_threads(pool));
    Product job = {out, codes, scales, weights, weight_scales, bias, rows, width, outputs, activation, chunks, groups};
    pool_run(pool, multiply_panels, &job, chunks * groups);
}
