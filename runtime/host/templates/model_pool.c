
/* Thread k starts on the k-th share of every range, so that a core keeps its data from layer to layer. It takes that
 * share in a few parts, and then takes from the ends of other shares, so a slow core does not set the pace. The
 * caller never waits for a thread that is asleep or has no core, and a missed wake-up costs only time.
 */

enum { IDLE, POSTED, RUNNING, STOPPED };

/* A share's `untaken` is its first such piece, plus PIECE_BASE times the end of the last. */
enum { MOST_PIECES = 16, LEAST_RESERVE = 2, PIECE_BASE = 256 };

/* How many other shares a worker looks at. The caller looks at all. */
enum { NEIGHBOURS = 4 };

/* A waiting thread offers its core every few tens of microseconds, and a worker sleeps after a millisecond or two. */
enum { SPINS_PER_YIELD = 1024, SPINS_BEFORE_SLEEP = 64 * SPINS_PER_YIELD };

static void relax(unsigned spins) {
    if (spins % SPINS_PER_YIELD == 0) offer_core();
    pause_briefly();
}

static long status_of(struct model_pool_worker *worker) {
    return load_acquire(&worker->status);
}

/* The caller's comes first. */
static struct model_pool_worker *share_at(model_pool *pool, ptrdiff_t position) {
    return position ? &pool->workers[position - 1] : &pool->caller;
}

static long pieces_in(const struct model_pool_worker *share) {
    return share->length < MOST_PIECES ? (long)share->length : MOST_PIECES;
}

/* Runs what is left of a share: its owner from the front, and others from the back. Each part costs a kernel a fresh
 * start, so the owner first takes all but a reserve, which is the larger the more it lost of the last range. */
static void work_on(const struct model_pool_worker *taker, struct model_pool_worker *share) {
    for (;;) {
        const long untaken = load_acquire(&share->untaken), front = untaken % PIECE_BASE, back = untaken / PIECE_BASE;
        if (front == back) return;
        const long pieces = pieces_in(share), left = back - front;
        long taken = 8 * left <= pieces ? left : (left + 1) / 2;
        if (taker == share && front == 0) taken = (left * (MOST_PIECES - share->reserve) + MOST_PIECES / 2) / MOST_PIECES;
        if (taken == 0) taken = 1;
        const long first = taker == share ? front : back - taken;
        if (!exchange_if(&share->untaken, untaken, taker == share ? untaken + taken : untaken - taken * PIECE_BASE)) continue;
        taker->task(taker->argument, share->begin + share->length * first / pieces,
                    share->begin + share->length * (first + taken) / pieces);
    }
}

/* Works on a thread's own share, and on the `others` after it. */
static void take_part(model_pool *pool, ptrdiff_t position, ptrdiff_t others) {
    struct model_pool_worker *own = share_at(pool, position);
    work_on(own, own);
    const long lost = MOST_PIECES - load_acquire(&own->untaken) / PIECE_BASE * MOST_PIECES / pieces_in(own);
    own->reserve = lost < MOST_PIECES / 2 ? LEAST_RESERVE + lost : MOST_PIECES * 3 / 4;
    for (ptrdiff_t k = 1; k <= others && k < own->shares; ++k) work_on(own, share_at(pool, (position + k) % own->shares));
}

/* Joins in, if a range is posted and the caller has not finished it. */
static int try_range(struct model_pool_worker *worker) {
    if (status_of(worker) != POSTED || !exchange_if(&worker->status, POSTED, RUNNING)) return 0;
    take_part(worker->pool, worker - worker->pool->workers + 1, NEIGHBOURS);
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
        if (try_range(worker)) {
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
    if (helpers == 0) {
        task(argument, 0, count);
        return;
    }
    const ptrdiff_t length = count / (helpers + 1), longer_shares = count % (helpers + 1);
    for (ptrdiff_t k = 0, begin = 0; k <= helpers; ++k) {
        struct model_pool_worker *share = share_at(pool, k);
        share->task = task;
        share->argument = argument;
        share->shares = helpers + 1;
        share->begin = begin;
        begin += share->length = length + (k < longer_shares);
        store_release(&share->untaken, pieces_in(share) * PIECE_BASE);
        if (k > 0) store_release(&share->status, POSTED);
    }
    if (load_acquire(&pool->has_sleepers)) wake_all(pool);
    take_part(pool, 0, helpers);
    for (ptrdiff_t k = 0; k < helpers; ++k) {
        if (status_of(&pool->workers[k]) == POSTED) exchange_if(&pool->workers[k].status, POSTED, IDLE);
        for (unsigned spins = 1; status_of(&pool->workers[k]) != IDLE; ++spins) relax(spins);
    }
}

int model_pool_start(model_pool *pool, int threads) {
    if (threads < 1 || threads > MODEL_POOL_MAX_THREADS) return EINVAL;
    pool->worker_count = pool->has_sleepers = pool->caller.untaken = 0;
    pool->caller.reserve = LEAST_RESERVE;
    int error = create_lock(pool);
    if (error) return error;
    while (HAS_THREADS && !error && pool->worker_count < threads - 1) {
        struct model_pool_worker *worker = &pool->workers[pool->worker_count];
        worker->status = IDLE;
        worker->untaken = 0;
        worker->reserve = LEAST_RESERVE;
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
