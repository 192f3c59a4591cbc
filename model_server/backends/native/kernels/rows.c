/* Operations on each row by itself: layer normalization, sums and products, and the last steps of the vocabulary head. */

#include "common.h"

#define ROWS_TO_NORM 8
#define PAIRS 16384
#define RUN 64

typedef struct { float *out; const float *x, *residual, *scale, *shift; int64_t rows, width; double epsilon; } Norm;

static void norm_rows(const void *given, int64_t item) {
    const Norm *job = given;
    int64_t width = job->width;
    for (int64_t row = item * ROWS_TO_NORM; row < least(job->rows, (item + 1) * ROWS_TO_NORM); row++) {
        float *restrict out = job->out + row * width;
        const float *x = job->x + row * width;
        if (job->residual) {
            for (int64_t at = 0; at < width; at++) out[at] = x[at] + job->residual[row * width + at];
            x = out;
        }
        float mean = sum_of(x, width, 0, 0) / width, factor = 1 / sqrt(sum_of(x, width, mean, 1) / width + job->epsilon);
        for (int64_t at = 0; at < width; at++) out[at] = (x[at] - mean) * factor * job->scale[at] + job->shift[at];
    }
}

/* Normalizes x[rows][width], plus the residual unless that is NULL. */
EXPORT int norm(Pool *pool, const void *arguments) {
    const Norm *job = arguments;
    pool_run(pool, norm_rows, job, parts(job->rows, ROWS_TO_NORM));
    return 0;
}

typedef struct { float *out; const float *x, *y; int64_t count, multiplies; } Pairs;

static void combine_pairs(const void *given, int64_t item) {
    const Pairs *job = given;
    int64_t first = item * PAIRS, end = least(job->count, first + PAIRS);
    for (int64_t at = first; at < end; at++) job->out[at] = job->multiplies ? job->x[at] * job->y[at] : job->x[at] + job->y[at];
}

/* Adds or multiplies x[count] and y[count]. */
EXPORT int combine(Pool *pool, const void *arguments) {
    const Pairs *job = arguments;
    pool_run(pool, combine_pairs, job, parts(job->count, PAIRS));
    return 0;
}

typedef struct { float *log_totals; int64_t *best; const float *logits; const uint8_t *excluded; int64_t rows, width, count; } Head;

static void summarize_row(const void *given, int64_t row) {
    const Head *job = given;
    const float *logits = job->logits + row * job->width;
    int64_t *best = job->best + row * job->count, found = 0;
    float top = -INFINITY;
    double total = 0;
    for (int64_t start = 0; start < job->width; start += RUN) {
        int64_t end = least(job->width, start + RUN);
        float highest = -INFINITY, sum = 0;
#pragma omp simd reduction(max : highest)
        for (int64_t at = start; at < end; at++) highest = logits[at] > highest ? logits[at] : highest;
        if (highest > top) total *= exp((double)top - highest), top = highest;
#pragma omp simd reduction(+ : sum)
        for (int64_t at = start; at < end; at++) sum += exponential(logits[at] - top);
        total += sum;
        /* Nearly every run has nothing to add to the best. */
        if (found == job->count && !(found && highest > logits[best[found - 1]])) continue;
        for (int64_t at = start; at < end; at++) {
            if (job->excluded[at] || (found == job->count && !(logits[at] > logits[best[found - 1]]))) continue;
            int64_t place = found < job->count ? found++ : found - 1;
            for (; place && logits[at] > logits[best[place - 1]]; place--) best[place] = best[place - 1];
            best[place] = at;
        }
    }
    job->log_totals[row] = top + log(total);
}

/* For each row of logits, the logarithm of the softmax's total, and the `count` best columns that are not excluded,
   best first and with ties to the lower one. There must be that many. */
EXPORT int summarize(Pool *pool, const void *arguments) {
    const Head *job = arguments;
    pool_run(pool, summarize_row, job, job->rows);
    return 0;
}
