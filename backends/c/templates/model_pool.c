/* Thread k gets the k-th share of every range, so that a core keeps its data from layer to layer. The caller
 * takes back a share that its worker has not started. So it never waits for a thread that is asleep or has no
 * core, and a missed wake-up costs only time.
 */
#include "model_pool.h"

#include <errno.h>
#include <sched.h>

enum { IDLE, POSTED, RUNNING, STOPPED };

/* A waiting thread offers its core every few tens of microseconds, and a worker sleeps after a millisecond or two. */
enum { SPINS_PER_YIELD = 1024, SPINS_BEFORE_SLEEP = 64 * SPINS_PER_YIELD };

enum { WORKER_STACK_BYTES = 2 << 20 };

static void relax(unsigned spins) {
    if (spins % SPINS_PER_YIELD == 0) sched_yield();
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static int status_of(struct model_pool_worker *worker) {
    return __atomic_load_n(&worker->status, __ATOMIC_ACQUIRE);
}

/* Runs the worker's share, if it is posted and nobody else has claimed it. */
static int try_share(struct model_pool_worker *worker) {
    int posted = POSTED;
    if (status_of(worker) != POSTED) return 0;
    if (!__atomic_compare_exchange_n(&worker->status, &posted, RUNNING, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
        return 0;
    }
    worker->task(worker->argument, worker->begin, worker->end);
    __atomic_store_n(&worker->status, IDLE, __ATOMIC_RELEASE);
    return 1;
}

static void doze(struct model_pool_worker *worker) {
    model_pool *pool = worker->pool;
    pthread_mutex_lock(&pool->lock);
    if (status_of(worker) == IDLE) {
        __atomic_store_n(&pool->has_sleepers, 1, __ATOMIC_RELAXED);
        pthread_cond_wait(&pool->wake, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
}

static void wake_all(model_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    __atomic_store_n(&pool->has_sleepers, 0, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
}

static void *serve(void *argument) {
    struct model_pool_worker *worker = argument;
    for (unsigned spins = 0; status_of(worker) != STOPPED;) {
        if (try_share(worker)) {
            spins = 0;
        } else if (++spins < SPINS_BEFORE_SLEEP) {
            relax(spins);
        } else {
            doze(worker);
            spins = 0;
        }
    }
    return NULL;
}

void model_pool_run(void *context, void (*task)(void *argument, ptrdiff_t begin, ptrdiff_t end), void *argument,
                    ptrdiff_t count) {
    model_pool *pool = context;
    if (count <= 0) return;
    const ptrdiff_t helpers = count - 1 < pool->worker_count ? count - 1 : pool->worker_count;
    const ptrdiff_t share = count / (helpers + 1), longer_shares = count % (helpers + 1);
    const ptrdiff_t own_end = share + (longer_shares > 0);
    for (ptrdiff_t k = 0, end = own_end; k < helpers; ++k) {
        struct model_pool_worker *worker = &pool->workers[k];
        worker->task = task;
        worker->argument = argument;
        worker->begin = end;
        worker->end = end += share + (k + 1 < longer_shares);
        __atomic_store_n(&worker->status, POSTED, __ATOMIC_RELEASE);
    }
    if (__atomic_load_n(&pool->has_sleepers, __ATOMIC_RELAXED)) wake_all(pool);
    task(argument, 0, own_end);
    for (ptrdiff_t k = 0; k < helpers; ++k) try_share(&pool->workers[k]);
    for (ptrdiff_t k = 0; k < helpers; ++k) {
        for (unsigned spins = 1; status_of(&pool->workers[k]) != IDLE; ++spins) relax(spins);
    }
}

int model_pool_start(model_pool *pool, int threads) {
    if (threads < 1 || threads > MODEL_POOL_MAX_THREADS) return EINVAL;
    pool->worker_count = pool->has_sleepers = 0;
    int error = pthread_mutex_init(&pool->lock, NULL);
    if (error) return error;
    error = pthread_cond_init(&pool->wake, NULL);
    if (error) {
        pthread_mutex_destroy(&pool->lock);
        return error;
    }
    /* Kernels keep scratch on the stack, and some systems give a thread very little. */
    pthread_attr_t attributes;
    const int has_attributes = (error = pthread_attr_init(&attributes)) == 0;
    if (!error) error = pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    while (!error && pool->worker_count < threads - 1) {
        struct model_pool_worker *worker = &pool->workers[pool->worker_count];
        worker->status = IDLE;
        worker->pool = pool;
        error = pthread_create(&worker->thread, &attributes, serve, worker);
        pool->worker_count += !error;
    }
    if (has_attributes) pthread_attr_destroy(&attributes);
    if (error) model_pool_stop(pool);
    return error;
}

void model_pool_stop(model_pool *pool) {
    for (int k = 0; k < pool->worker_count; ++k) __atomic_store_n(&pool->workers[k].status, STOPPED, __ATOMIC_RELEASE);
    wake_all(pool);
    for (int k = 0; k < pool->worker_count; ++k) pthread_join(pool->workers[k].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
}
