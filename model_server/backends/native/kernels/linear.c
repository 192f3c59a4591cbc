/* Matrix multiplication in integers. anaume/bundle/program.py describes how the weights are laid out. A word is 32 bits,
   which hold two 16-bit codes or four 8-bit ones. */

#include "common.h"

#define PANEL 32
/* This many rows stay in the cache while the weights pass by. */
#define CHUNK 144

/* Multiplies pairs of 16-bit integers, and adds both products to each sum. A tile's sums fill the vector registers. */
#if LANES == 16
#include <immintrin.h>
#define TILE 12
INLINE Ints add_pairs(Ints sums, Ints a, Ints b) { return (Ints)_mm512_dpwssd_epi32((__m512i)sums, (__m512i)a, (__m512i)b); }
INLINE Ints add_bytes(Ints sums, Ints a, Ints b) { return (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)b, (__m512i)a); }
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
#if !MULTIPLIES_BYTES
#define add_bytes add_pairs
#endif

/* One block of some rows, times that block of two vectors of a panel's outputs. */
typedef struct {
    float *out;
    const int16_t *codes;
    const int32_t *starts, *weights;
    const float *scales, *weight_scales;
    int64_t words;
    /* Meanwhile it fetches a share of the next block of weights from memory, this many bytes at each step. */
    uintptr_t ahead, stride;
} Tile;

INLINE void multiply_rows(const Tile *tile, const int rows, const int in_bytes) {
    Ints sums[TILE][2];
    UNROLL for (int row = 0; row < rows; row++) sums[row][0] = sums[row][1] = (tile->starts ? tile->starts[row] : 0) + (Ints){0};
    for (int64_t word = 0; word < tile->words; word++) {
        const Ints *weights = (const Ints *)(tile->weights + word * PANEL);
        Ints left = weights[0], right = weights[1];
        __builtin_prefetch((const void *)(tile->ahead + word * tile->stride), 0, 2);
        UNROLL for (int row = 0; row < rows; row++) {
            int32_t codes;
            memcpy(&codes, tile->codes + row * BLOCK + 2 * word, sizeof codes);
            Ints each = codes + (Ints){0};
            sums[row][0] = in_bytes ? add_bytes(sums[row][0], each, left) : add_pairs(sums[row][0], each, left);
            sums[row][1] = in_bytes ? add_bytes(sums[row][1], each, right) : add_pairs(sums[row][1], each, right);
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
#define CASE(count) case count: \
    MULTIPLIES_BYTES && tile->starts ? multiply_rows(tile, least(count, TILE), 1) : multiply_rows(tile, least(count, TILE), 0); break;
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

/* In the order of ACTIVATIONS in calls.py. */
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
    const int16_t *codes; const float *scales; const int32_t *starts;
    const int32_t *weights; const float *weight_scales, *bias;
    int64_t rows, words, outputs, activation;
    int64_t chunks, groups;
} Product;

/* Without VNNI, sums of products of bytes would overflow. So each word of four weights becomes two words of two. */
static void widen(int32_t *restrict wide, const int32_t *restrict weights, int64_t words) {
    for (int64_t word = 0; word < words; word++)
        for (int column = 0; column < PANEL; column++) {
            uint32_t four = weights[word * PANEL + column];
            wide[2 * word * PANEL + column] = (four & 0xff) | (four << 8 & 0xff0000);
            wide[(2 * word + 1) * PANEL + column] = (four >> 16 & 0xff) | (four >> 8 & 0xff0000);
        }
}

static void multiply_panel(const Product *job, int64_t first, int64_t rows, int64_t panel) {
    float out[CHUNK][PANEL] __attribute__((aligned(64)));
    int32_t wide[BLOCK / 2 * PANEL] __attribute__((aligned(64)));
    int64_t block_words = job->starts ? BLOCK / 4 : BLOCK / 2, blocks = parts(job->words, block_words), tiles = parts(rows, TILE);
    for (int64_t row = 0; row < rows; row++) memcpy(out[row], job->bias + panel * PANEL, sizeof out[row]);
    for (int64_t block = 0; block < blocks; block++) {
        const int32_t *weights = job->weights + (panel * job->words + block * block_words) * PANEL;
        Tile tile = {.words = least(block_words, job->words - block * block_words)};
        tile.ahead = (uintptr_t)(weights + tile.words * PANEL);
        tile.stride = parts(PANEL * sizeof *weights, tiles * PANEL / (2 * LANES));
        if (job->starts && !MULTIPLIES_BYTES) {
            widen(wide, weights, tile.words);
            weights = wide, tile.words *= 2, tile.stride = parts(tile.stride, 2);
        }
        for (int64_t index = 0; index < tiles; index++)
            for (int64_t column = 0; column < PANEL; column += 2 * LANES) {
                int64_t row = index * rows / tiles, place = block * job->rows + first + row;
                tile.out = &out[row][column];
                tile.codes = job->codes + place * BLOCK, tile.scales = job->scales + place;
                tile.starts = job->starts ? job->starts + place : NULL;
                tile.weights = weights + column;
                tile.weight_scales = job->weight_scales + (panel * blocks + block) * PANEL + column;
                multiply_tile(&tile, (index + 1) * rows / tiles - row);
                tile.ahead += tile.words * tile.stride;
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

/* out[rows][outputs] = activation(x times the weights, plus the bias). `quantize` has rounded x to as many bits as the
   weights have, and each output's weights fill `words`. */
EXPORT int linear(Pool *pool, const void *arguments) {
    Product job = *(const Product *)arguments;
    /* Panels side by side are one stream from memory. Several such groups for each thread even out their loads. */
    job.chunks = parts(job.rows, CHUNK), job.groups = least(parts(job.outputs, PANEL), 4 * pool_threads(pool));
    pool_run(pool, multiply_panels, &job, job.chunks * job.groups);
    return 0;
}
