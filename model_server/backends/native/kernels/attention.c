/* Attention in fp32, for each text by itself. `Attention` in tracing/architectures/base.py describes the options. */

#include "common.h"

#include <stdatomic.h>

#define QUERIES 4
#define SPAN (2 * LANES)
#define AHEAD 4

typedef struct {
    float *out;
    const float *query, *key, *value;
    /* Where each text's queries and tokens start, and each query's position in its text. */
    const int64_t *query_starts, *starts, *positions;
    const float *cos, *sin, *relative_keys, *relative_queries;
    int64_t texts, heads, size, window, middle, table_width;
    atomic_int *failed;
} Job;

/* out[QUERIES][columns] = a[QUERIES][depth] times b[depth][columns]. It reads and writes whole spans of columns. */
static void product(float *out, int64_t out_stride, const float *a, int64_t a_stride, const float *b, int64_t b_stride,
                    int64_t depth, int64_t columns) {
    for (int64_t column = 0; column < columns; column += SPAN) {
        Floats sums[QUERIES][2] = {{{0}}};
        for (int64_t at = 0; at < depth; at++) {
            const Floats *from = (const Floats *)(b + at * b_stride + column);
            UNROLL for (int row = 0; row < QUERIES; row++) {
                sums[row][0] += a[row * a_stride + at] * from[0];
                sums[row][1] += a[row * a_stride + at] * from[1];
            }
        }
        UNROLL for (int row = 0; row < QUERIES; row++)
            UNROLL for (int side = 0; side < 2; side++) ((Floats *)(out + row * out_stride + column))[side] = sums[row][side];
    }
}

/* A head's part of one token is too far from that of the next for the CPU to fetch it unasked. */
INLINE void fetch(const float *x, int64_t size) {
    for (int64_t at = 0; at < size; at += 16) __builtin_prefetch(x + at);
}

/* Copies one head of a query or a key, turned for its position if the model has rotary positions. */
INLINE void take(const Job *job, float *restrict out, const float *restrict x, int64_t position) {
    int64_t half = job->size / 2;
    if (!job->cos) {
        memcpy(out, x, job->size * sizeof *x);
        return;
    }
    const float *cos = job->cos + position * half, *sin = job->sin + position * half;
    for (int64_t at = 0; at < half; at++) {
        out[at] = x[at] * cos[at] - x[half + at] * sin[at];
        out[half + at] = x[half + at] * cos[at] + x[at] * sin[at];
    }
}

/* Returns the sum of the shares, by which the caller must divide. */
INLINE float to_shares(float *scores, int64_t count) {
    float top = -INFINITY, total = 0;
#pragma omp simd reduction(max : top)
    for (int64_t at = 0; at < count; at++) top = scores[at] > top ? scores[at] : top;
#pragma omp simd reduction(+ : total)
    for (int64_t at = 0; at < count; at++) total += scores[at] = exponential(scores[at] - top);
    return total;
}

static void attend(const void *given, int64_t item) {
    const Job *job = given;
    int64_t text = item / job->heads, head = item % job->heads, size = job->size, width = job->heads * size;
    int64_t start = job->starts[text], length = job->starts[text + 1] - start, last = job->query_starts[text + 1];
    if (job->query_starts[text] == last) return;
    /* An odd number of spans keeps the rows of the keys from falling on the same lines of the cache. */
    int64_t across = (parts(length, SPAN) | 1) * SPAN, wide = parts(size, SPAN) * SPAN;
    int64_t distances = job->relative_keys ? parts(2 * length, SPAN) * SPAN : 0;
    int64_t counts[] = {size * across, length * wide, QUERIES * size, QUERIES * across, QUERIES * wide,
                        QUERIES * distances, (length + QUERIES) * distances}, total = 0;
    for (int part = 0; part < 7; part++) total += counts[part];
    float *keys = calloc(total, sizeof(float));
    if (!keys) {
        atomic_store(job->failed, 1);
        return;
    }
    float *values = keys + counts[0], *few = values + counts[1], *scores = few + counts[2], *mixed = scores + counts[3];
    float *by_query = mixed + counts[4], *by_key = by_query + counts[5], scale = 1 / sqrtf(size);
    /* In the relative tables, the column for the farthest token before a token's own. */
    int64_t farthest = head * size * job->table_width + job->middle - (length - 1);

    for (int64_t token = 0; token < length; token++) {
        int64_t place = (start + token) * width + head * size;
        float *key = few + token % QUERIES * size;
        if (token + AHEAD < length) fetch(job->key + place + AHEAD * width, size), fetch(job->value + place + AHEAD * width, size);
        take(job, key, job->key + place, token);
        for (int64_t at = 0; at < size; at++) keys[at * across + token] = key[at];
        memcpy(values + token * wide, job->value + place, size * sizeof(float));
        if (distances && (token % QUERIES == QUERIES - 1 || token == length - 1))
            product(by_key + (token - token % QUERIES) * distances, distances, few, size,
                    job->relative_queries + farthest, job->table_width, size, 2 * length - 1);
    }
    for (int64_t first = job->query_starts[text]; first < last; first += QUERIES) {
        int64_t count = least(QUERIES, last - first), reach = job->window < 0 ? length : job->window;
        const int64_t *positions = job->positions + first;
        int64_t low = most(0, positions[0] - reach) / SPAN * SPAN, high = least(length, positions[count - 1] + reach + 1);
        float totals[QUERIES];
        for (int64_t row = first; row < first + count; row++) {
            fetch(job->out + row * width + head * size, size);
            if (row + QUERIES < last) fetch(job->query + (row + QUERIES) * width + head * size, size);
        }
        for (int row = 0; row < count; row++)
            take(job, few + row * size, job->query + (first + row) * width + head * size, positions[row]);
        product(scores + low, across, few, size, keys + low, across, size, high - low);
        if (distances)
            product(by_query, distances, few, size, job->relative_keys + farthest, job->table_width, size, 2 * length - 1);
        for (int row = 0; row < count; row++) {
            float *own = scores + row * across;
            int64_t at = positions[row], from = most(0, at - reach), to = least(length, at + reach + 1);
            for (int64_t token = from; token < to; token++) own[token] *= scale;
            for (int64_t token = from; distances && token < to; token++)
                own[token] += by_query[row * distances + length - 1 + token - at] + by_key[token * distances + length - 1 + at - token];
            /* Whole vectors are far faster than a remainder. What the query may not see gets a share of 0. */
            int64_t end = parts(high, LANES) * LANES;
            for (int64_t token = low; token < from; token++) own[token] = -INFINITY;
            for (int64_t token = to; token < end; token++) own[token] = -INFINITY;
            totals[row] = to_shares(own + low, end - low);
        }
        product(mixed, wide, scores + low, across, values + low * wide, wide, high - low, size);
        for (int row = 0; row < count; row++) {
            float *out = job->out + (first + row) * width + head * size, share = 1 / totals[row];
            for (int64_t at = 0; at < size; at++) out[at] = mixed[row * wide + at] * share;
        }
    }
    free(keys);
}

/* A text's queries must be in order of position. */
EXPORT int attention(Pool *pool, const void *arguments) {
    atomic_int failed = 0;
    Job job = *(const Job *)arguments;
    job.failed = &failed;
    pool_run(pool, attend, &job, job.texts * job.heads);
    return failed;
}
