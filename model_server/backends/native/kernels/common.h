/* What the kernels share. They are compiled once for each instruction set, and calls.py calls them. */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512VNNI__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#define MULTIPLIES_BYTES (LANES == 16)
#define BLOCK 256

/* A vector register. It may be loaded from any address that suits its elements. */
typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t parts(int64_t total, int64_t size) { return (total + size - 1) / size; }

/* The sum of x - less, or of its squares. Every instruction set adds them in this order, as doubles. */
INLINE double sum_of(const float *x, int64_t count, float less, const int squared) {
    double sums[32] = {0}, rest = 0;
    int64_t whole = count - count % 32;
#define TERM(at) ((double)(x[at] - less) * (squared ? x[at] - less : 1))
    for (int64_t at = 0; at < whole; at += 32)
#pragma omp simd
        for (int lane = 0; lane < 32; lane++) sums[lane] += TERM(at + lane);
    for (int64_t at = whole; at < count; at++) rest += TERM(at);
    UNROLL for (int half = 16; half; half /= 2)
        UNROLL for (int lane = 0; lane < half; lane++) sums[lane] += sums[half + lane];
    return sums[0] + rest;
}

/* The compiler can vectorize this, unlike expf. Below -60 it gives 0, so that no slow denormal numbers arise. */
INLINE float exponential(float x) {
    const float rounder = 12582912.f; /* Adding 1.5 * 2^23 leaves the nearest whole number in the low bits. */
    float bounded = x > 88.f ? 88.f : x;
    union { float real; uint32_t bits; } power = {bounded * 1.44269504f + rounder};
    float n = power.real - rounder, r = bounded - n * 0.693359375f + n * 2.12194440e-4f;
    power.bits = (power.bits + 127) << 23;
    float series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
    return x < -60.f ? 0.f : series * power.real;
}

typedef struct Pool Pool;
typedef void Work(const void *job, int64_t item);
/* Its arguments are a struct whose fields have 8 bytes each, and calls.py fills them in the same order. Fields that
   calls.py leaves out are 0. It returns 0, or 1 if there was no memory. */
typedef int Kernel(Pool *pool, const void *arguments);

int pool_threads(const Pool *pool);
/* Does items 0 to count - 1 on the calling thread and the pool's, and returns when all are done. */
void pool_run(Pool *pool, Work *work, const void *job, int64_t count);
