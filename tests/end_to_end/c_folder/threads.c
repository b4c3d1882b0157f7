/* Two instances at once, each with a pool of its own, give what one instance gives alone. */
#include "support.h"

#include <time.h>

#include "shapes.h"
#include "shapes_pool.h"

enum { CALLS = 20, MOST_TASKS = 131 };

static const void *weights;

struct session {
    shapes_pool pool;
    int threads;
    unsigned char results[CALLS][SHAPES_OUTPUT_0_BYTES];
};

static void count_visits(void *visits, ptrdiff_t begin, ptrdiff_t end) {
    for (ptrdiff_t k = begin; k < end; ++k) ++((int *)visits)[k];
}

static void each_task_runs_once(shapes_pool *pool) {
    for (int round = 0; round < 500; ++round) {
        const int count = round % MOST_TASKS;
        int visits[MOST_TASKS] = {0};
        shapes_pool_run(pool, count_visits, visits, count);
        for (int k = 0; k < MOST_TASKS; ++k) assert(visits[k] == (k < count));
        /* Gives the workers time to fall asleep. */
        if (round % 125 == 0) nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    }
}

struct handover {
    pthread_t caller;
    long done;
};

/* The caller's first part waits until a worker has done the end of the caller's share, or for ten seconds. */
static void stall_the_caller(void *argument, ptrdiff_t begin, ptrdiff_t end) {
    struct handover *handover = argument;
    if (!pthread_equal(pthread_self(), handover->caller)) {
        if (begin < 64 && end >= 64) __atomic_store_n(&handover->done, 1, __ATOMIC_RELEASE);
        return;
    }
    for (int k = 0; k < 10000 && !__atomic_load_n(&handover->done, __ATOMIC_ACQUIRE); ++k) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

static void a_free_thread_takes_over_from_a_slow_one(void) {
    static shapes_pool pool;
    struct handover handover = {.caller = pthread_self()};
    assert(shapes_pool_start(&pool, 2) == 0);
    shapes_pool_run(&pool, stall_the_caller, &handover, 128);
    assert(handover.done);
    shapes_pool_stop(&pool);
}

static void *run_session(void *argument) {
    struct session *session = argument;
    shapes_instance instance;
    assert(shapes_init(&instance, weights, allocate(SHAPES_ARENA_BYTES), SHAPES_ARENA_BYTES) == SHAPES_OK);
    assert(shapes_pool_start(&session->pool, session->threads) == 0);
    instance.parallel_for = shapes_pool_run;
    instance.parallel_context = &session->pool;
    each_task_runs_once(&session->pool);
    for (int call = 0; call < CALLS; ++call) {
        float image[SHAPES_INPUT_0_BYTES / sizeof(float)], result[SHAPES_OUTPUT_0_BYTES / sizeof(float)];
        for (size_t k = 0; k < sizeof image / sizeof(float); ++k) image[k] = (float)(k * (size_t)call % 7) / 7;
        assert(shapes_run(&instance, (const void *[]){image}, (void *[]){result}) == SHAPES_OK);
        memcpy(session->results[call], result, sizeof result);
    }
    shapes_pool_stop(&session->pool);
    free(instance.arena);
    return NULL;
}

int main(int argc, char **argv) {
    static struct session alone = {.threads = 1}, together[2] = {{.threads = 2}, {.threads = 5}};
    pthread_t threads[2];
    assert(argc == 2 && shapes_pool_start(&alone.pool, 0) != 0);
    weights = read_file(argv[1], SHAPES_WEIGHTS_BYTES);
    a_free_thread_takes_over_from_a_slow_one();
    run_session(&alone);
    assert(memcmp(alone.results[0], alone.results[1], SHAPES_OUTPUT_0_BYTES) != 0);
    for (int k = 0; k < 2; ++k) assert(pthread_create(&threads[k], NULL, run_session, &together[k]) == 0);
    for (int k = 0; k < 2; ++k) {
        assert(pthread_join(threads[k], NULL) == 0);
        assert(memcmp(together[k].results, alone.results, sizeof alone.results) == 0);
    }
    return 0;
}
