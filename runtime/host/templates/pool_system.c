/* The pool of threads. What differs between systems comes first. */
#include "model_pool.h"

#include <errno.h>

/* Kernels keep scratch on the stack, and some systems give a thread very little. */
enum { WORKER_STACK_BYTES = 2 << 20 };

static void serve(struct model_pool_worker *worker);

#if defined(_WIN32)

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

enum { HAS_THREADS = 1 };

static int create_lock(model_pool *pool) {
    InitializeSRWLock((SRWLOCK *)&pool->lock);
    InitializeConditionVariable((CONDITION_VARIABLE *)&pool->wake);
    return 0;
}

static DWORD WINAPI enter_thread(void *worker) {
    serve(worker);
    return 0;
}

static int start_thread(struct model_pool_worker *worker) {
    const DWORD options = STACK_SIZE_PARAM_IS_A_RESERVATION;
    worker->thread = CreateThread(NULL, WORKER_STACK_BYTES, enter_thread, worker, options, NULL);
    return worker->thread ? 0 : EAGAIN;
}

static void join_thread(struct model_pool_worker *worker) {
    WaitForSingleObject(worker->thread, INFINITE);
    CloseHandle(worker->thread);
}

static void await_signal(model_pool *pool) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)&pool->wake, (SRWLOCK *)&pool->lock, INFINITE, 0);
}

static void destroy_lock(model_pool *pool) { (void)pool; }
static void acquire_lock(model_pool *pool) { AcquireSRWLockExclusive((SRWLOCK *)&pool->lock); }
static void release_lock(model_pool *pool) { ReleaseSRWLockExclusive((SRWLOCK *)&pool->lock); }
static void signal_all(model_pool *pool) { WakeAllConditionVariable((CONDITION_VARIABLE *)&pool->wake); }
static void offer_core(void) { SwitchToThread(); }

#elif defined(__wasm__) && !defined(_REENTRANT)

/* No worker ever starts, so there is nothing to lock or to wait for. */
enum { HAS_THREADS = 0 };

static int create_lock(model_pool *pool) { return (void)pool, 0; }
static int start_thread(struct model_pool_worker *worker) { return (void)worker, (void)serve, ENOSYS; }
static void join_thread(struct model_pool_worker *worker) { (void)worker; }
static void await_signal(model_pool *pool) { (void)pool; }
static void destroy_lock(model_pool *pool) { (void)pool; }
static void acquire_lock(model_pool *pool) { (void)pool; }
static void release_lock(model_pool *pool) { (void)pool; }
static void signal_all(model_pool *pool) { (void)pool; }
static void offer_core(void) {}

#else

#include <sched.h>

enum { HAS_THREADS = 1 };

static int create_lock(model_pool *pool) {
    int error = pthread_mutex_init(&pool->lock, NULL);
    if (error) return error;
    error = pthread_cond_init(&pool->wake, NULL);
    if (error) pthread_mutex_destroy(&pool->lock);
    return error;
}

static void destroy_lock(model_pool *pool) {
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
}

static void *enter_thread(void *worker) {
    serve(worker);
    return NULL;
}

static int start_thread(struct model_pool_worker *worker) {
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error) return error;
    error = pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    if (!error) error = pthread_create(&worker->thread, &attributes, enter_thread, worker);
    pthread_attr_destroy(&attributes);
    return error;
}

static void join_thread(struct model_pool_worker *worker) { pthread_join(worker->thread, NULL); }
static void await_signal(model_pool *pool) { pthread_cond_wait(&pool->wake, &pool->lock); }
static void acquire_lock(model_pool *pool) { pthread_mutex_lock(&pool->lock); }
static void release_lock(model_pool *pool) { pthread_mutex_unlock(&pool->lock); }
static void signal_all(model_pool *pool) { pthread_cond_broadcast(&pool->wake); }
static void offer_core(void) { sched_yield(); }

#endif

#if defined(_MSC_VER)

static long load_acquire(long *word) { return ReadAcquire(word); }
static void store_release(long *word, long value) { WriteRelease(word, value); }
static int exchange_if(long *word, long old, long value) { return InterlockedCompareExchange(word, value, old) == old; }
static void pause_briefly(void) { YieldProcessor(); }

#else

static long load_acquire(long *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
static void store_release(long *word, long value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }

static int exchange_if(long *word, long old, long value) {
    return __atomic_compare_exchange_n(word, &old, value, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

static void pause_briefly(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

#endif
