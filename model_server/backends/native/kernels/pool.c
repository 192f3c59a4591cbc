/* The threads that share an operation. One caller uses a pool at a time. */

#include "common.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* An idle thread looks for work this many times before it sleeps, which bridges the gap between two operations. It
   yields each time, because the gateway may need the core. */
#define LOOKS 400

struct Pool {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    Work *work;
    const void *job;
    int64_t next, count;
    atomic_long posts, done, callers;
    int closing, helpers;
    pthread_t threads[];
};

/* Each thread takes the next item when it is free, so one that loses its core holds up only the item that it has. */
static void take_items(Pool *pool) {
    while (pool->next < pool->count) {
        Work *work = pool->work;
        const void *job = pool->job;
        int64_t item = pool->next++;
        pthread_mutex_unlock(&pool->lock);
        work(job, item);
        atomic_fetch_add(&pool->done, 1);
        pthread_mutex_lock(&pool->lock);
    }
}

static void *help(void *given) {
    Pool *pool = given;
    pthread_mutex_lock(&pool->lock);
    for (take_items(pool); !pool->closing; take_items(pool)) {
        long seen = atomic_load(&pool->posts);
        pthread_mutex_unlock(&pool->lock);
        for (int look = 0; look < LOOKS && atomic_load(&pool->posts) == seen; look++) sched_yield();
        pthread_mutex_lock(&pool->lock);
        while (atomic_load(&pool->posts) == seen && !pool->closing) pthread_cond_wait(&pool->posted, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

void pool_run(Pool *pool, Work *work, const void *job, int64_t count) {
    pthread_mutex_lock(&pool->lock);
    pool->work = work, pool->job = job, pool->next = 0, pool->count = count;
    atomic_store(&pool->done, 0);
    if (count > 1) {
        atomic_fetch_add(&pool->posts, 1);
        pthread_cond_broadcast(&pool->posted);
    }
    take_items(pool);
    pthread_mutex_unlock(&pool->lock);
    while (atomic_load(&pool->done) < count) sched_yield();
}

int pool_threads(const Pool *pool) { return pool->helpers + 1; }

/* calls.py has the same size for it. */
typedef struct { Kernel *kernel; int64_t arguments[19]; } Call;

/* Makes the calls in order, and stops at one that fails. Several callers may name one `shared` pool, which has more
   threads than their own. A caller uses that one whenever no other caller is running. */
EXPORT int64_t make_calls(Pool *own, Pool *shared, const Call *calls, int64_t count) {
    int failed = 0;
    if (shared) atomic_fetch_add(&shared->callers, 1);
    for (const Call *call = calls; call < calls + count && !failed; call++)
        failed = call->kernel(shared && atomic_load(&shared->callers) == 1 ? shared : own, call->arguments);
    if (shared) atomic_fetch_sub(&shared->callers, 1);
    return failed;
}

/* NULL if there is no memory. If the system allows fewer threads, the pool makes do with those. */
EXPORT Pool *pool_open(int64_t threads) {
    Pool *pool = calloc(1, sizeof(Pool) + threads * sizeof(pthread_t));
    if (!pool) return NULL;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->posted, NULL);
    while (pool->helpers < threads - 1 && !pthread_create(&pool->threads[pool->helpers], NULL, help, pool)) pool->helpers++;
    return pool;
}

EXPORT void pool_close(Pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->closing = 1;
    pthread_cond_broadcast(&pool->posted);
    pthread_mutex_unlock(&pool->lock);
    for (int helper = 0; helper < pool->helpers; helper++) pthread_join(pool->threads[helper], NULL);
    pthread_cond_destroy(&pool->posted);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

EXPORT const uint32_t sources_checksum = SOURCES_CHECKSUM;

/* The best instruction set that this CPU and its system can run: 2 for AVX-512 with VNNI, 1 for AVX2, or else 0. */
EXPORT int64_t instruction_set(void) {
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
    if (!(HAS("avx2") && HAS("fma"))) return 0;
    return 1 + (HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512vnni"));
#else
    return 0;
#endif
}
