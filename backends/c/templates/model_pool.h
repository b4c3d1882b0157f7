/* An optional pool of POSIX threads, for gcc and clang.
 *
 *     static model_pool pool;
 *     model_pool_start(&pool, 4);
 *     instance.parallel_for = model_pool_run;
 *     instance.parallel_context = &pool;
 *     ...
 *     model_pool_stop(&pool);
 *
 * A pool serves one call at a time, of any network that tosac compiled. It sleeps when it is idle.
 */
#ifndef TOSAC_MODEL_POOL_H
#define TOSAC_MODEL_POOL_H

#include <pthread.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MODEL_POOL_MAX_THREADS 256

/* The fields are private. Each thread watches a pair of cache lines of its own. */
struct __attribute__((aligned(128))) model_pool_worker {
    int status;
    void (*task)(void *argument, ptrdiff_t begin, ptrdiff_t end);
    void *argument;
    ptrdiff_t begin, end;
    struct model_pool *pool;
    pthread_t thread;
};

/* The fields are private. On the heap, a pool needs memory that is aligned to 128 bytes. */
typedef struct model_pool {
    int worker_count, has_sleepers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct model_pool_worker workers[MODEL_POOL_MAX_THREADS - 1];
} model_pool;

/* `threads` counts the caller, who works too. Returns 0, or an errno value; then there is nothing to stop. */
int model_pool_start(model_pool *pool, int threads);

/* The parallel-for. Its context is the pool. */
void model_pool_run(void *context, void (*task)(void *argument, ptrdiff_t begin, ptrdiff_t end), void *argument,
                    ptrdiff_t count);

void model_pool_stop(model_pool *pool);

#ifdef __cplusplus
}
#endif

#endif
