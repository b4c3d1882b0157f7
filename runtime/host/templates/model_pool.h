/* An optional pool of threads: POSIX threads with gcc or clang, or those of Windows. In WebAssembly without threads,
 * the caller does all the work.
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

#include <stddef.h>

#if defined(_WIN32) || (defined(__wasm__) && !defined(_REENTRANT))
typedef void *model_pool_thread, *model_pool_lock, *model_pool_signal;
#else
#include <pthread.h>
typedef pthread_t model_pool_thread;
typedef pthread_mutex_t model_pool_lock;
typedef pthread_cond_t model_pool_signal;
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define MODEL_POOL_MAX_THREADS 256

/* The fields are private. Each thread watches a pair of cache lines of its own. */
#if defined(_MSC_VER)
struct __declspec(align(128)) model_pool_worker {
#else
struct __attribute__((aligned(128))) model_pool_worker {
#endif
    long status, untaken, reserve;
    void (*task)(void *argument, ptrdiff_t begin, ptrdiff_t end);
    void *argument;
    ptrdiff_t shares, begin, length;
    struct model_pool *pool;
    model_pool_thread thread;
};

/* The fields are private. On the heap, a pool needs memory that is aligned to 128 bytes. */
typedef struct model_pool {
    int worker_count;
    long has_sleepers;
    model_pool_lock lock;
    model_pool_signal wake;
    struct model_pool_worker caller, workers[MODEL_POOL_MAX_THREADS - 1];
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
