/* What model.mjs needs beside the shared library's interface. It has no files, and its threads are JavaScript's. */
#include "tosac_net.c"

#define IMPORTED(name) __attribute__((import_module("env"), import_name(name)))
#define EXPORTED(name) __attribute__((export_name(name)))

typedef void range_task(void *argument, ptrdiff_t begin, ptrdiff_t end);

IMPORTED("share") void share_range(range_task *task, void *argument, ptrdiff_t count);
IMPORTED("dispatched") void note_dispatch(size_t dispatch);

int model_pool_start(model_pool *pool, int threads) { return (void)pool, (void)threads, 0; }
void model_pool_stop(model_pool *pool) { (void)pool; }
void model_pool_run(void *pool, range_task *task, void *argument, ptrdiff_t count) { (void)pool, share_range(task, argument, count); }

EXPORTED("work") void web_work(range_task *task, void *argument, ptrdiff_t begin, ptrdiff_t end) { task(argument, begin, end); }

/* The memory is never freed. It is null if there is none. */
EXPORTED("reserve") void *web_reserve(size_t bytes) { return allocate(bytes).start; }

EXPORTED("variant") int32_t web_variant(void) {
    model_instance instance;
    model_init(&instance, NULL, NULL, 0);
    return instance.variant;
}

static tosac_net net;

EXPORTED("start") const char *web_start(char *weights, int32_t threads) {
    net.weights.start = weights;
    return set_up(&net, threads);
}

/* Where an input of this length is to be written, or null. */
EXPORTED("place") void *web_place(int32_t index, size_t bytes) { return has_room(&net, index, bytes) ? net.inputs[index].start : NULL; }

EXPORTED("setInput") const char *web_set_input(int32_t index, size_t bytes, const int64_t *shape, int32_t rank) {
    return tosac_net_set_input(&net, index, net.inputs[index].start, bytes, shape, rank);
}

static void after_dispatch(void *context, size_t dispatch) { (void)context, note_dispatch(dispatch); }

EXPORTED("run") const char *web_run(int is_watched) {
    net.instance.after_dispatch = is_watched ? after_dispatch : NULL;
    return tosac_net_run(&net);
}

EXPORTED("outputShape") const int64_t *web_output_shape(int32_t index) { return tosac_net_output_shape(&net, index); }
EXPORTED("outputData") const void *web_output_data(int32_t index) { return tosac_net_output_data(&net, index); }
EXPORTED("reset") void web_reset(void) { tosac_net_reset(&net); }
EXPORTED("setSeed") void web_set_seed(uint64_t seed) { tosac_net_set_seed(&net, seed); }
