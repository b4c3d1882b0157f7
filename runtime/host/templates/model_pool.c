
/* Thread k gets the k-th share of every range, so that a core keeps its data from layer to layer. The caller
 * takes back a share that its worker has not started. So it never waits for a thread that is asleep or has no
 * core, and a missed wake-up costs only time.
 */

enum { IDLE, POSTED, RUNNING, STOPPED };

/* A waiting thread offers its core every few tens of microseconds, and a worker sleeps after a millisecond or two. */
enum { SPINS_PER_YIELD = 1024, SPINS_BEFORE_SLEEP = 64 * SPINS_PER_YIELD };

static void relax(unsigned spins) {
    if (spins % SPINS_PER_YIELD == 0) offer_core();
    pause_briefly();
}

static long status_of(struct model_pool_worker *worker) {
    return load_acquire(&worker->status);
}

/* Runs the worker's share, if it is posted and nobody else has claimed it. */
static int try_share(struct model_pool_worker *worker) {
    if (status_of(worker) != POSTED || !exchange_if(&worker->status, POSTED, RUNNING)) return 0;
    worker->task(worker->argument, worker->begin, worker->end);
    store_release(&worker->status, IDLE);
    return 1;
}

static void doze(struct model_pool_worker *worker) {
    model_pool *pool = worker->pool;
    acquire_lock(pool);
    if (status_of(worker) == IDLE) {
        store_release(&pool->has_sleepers, 1);
        await_signal(pool);
    }
    release_lock(pool);
}

static void wake_all(model_pool *pool) {
    acquire_lock(pool);
    store_release(&pool->has_sleepers, 0);
    release_lock(pool);
    signal_all(pool);
}

static void serve(struct model_pool_worker *worker) {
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
        store_release(&worker->status, POSTED);
    }
    if (load_acquire(&pool->has_sleepers)) wake_all(pool);
    task(argument, 0, own_end);
    for (ptrdiff_t k = 0; k < helpers; ++k) try_share(&pool->workers[k]);
    for (ptrdiff_t k = 0; k < helpers; ++k) {
        for (unsigned spins = 1; status_of(&pool->workers[k]) != IDLE; ++spins) relax(spins);
    }
}

int model_pool_start(model_pool *pool, int threads) {
    if (threads < 1 || threads > MODEL_POOL_MAX_THREADS) return EINVAL;
    pool->worker_count = pool->has_sleepers = 0;
    int error = create_lock(pool);
    if (error) return error;
    while (HAS_THREADS && !error && pool->worker_count < threads - 1) {
        struct model_pool_worker *worker = &pool->workers[pool->worker_count];
        worker->status = IDLE;
        worker->pool = pool;
        error = start_thread(worker);
        pool->worker_count += !error;
    }
    if (error) model_pool_stop(pool);
    return error;
}

void model_pool_stop(model_pool *pool) {
    for (int k = 0; k < pool->worker_count; ++k) store_release(&pool->workers[k].status, STOPPED);
    wake_all(pool);
    for (int k = 0; k < pool->worker_count; ++k) join_thread(&pool->workers[k]);
    destroy_lock(pool);
}
