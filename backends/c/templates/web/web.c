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

EXPORTED("work") void work_export(range_task *task, void *argument, ptrdiff_t begin, ptrdiff_t end) { task(argument, begin, end); }

/* The memory is never freed. It is null if there is none. */
EXPORTED("reserve") void *reserve_export(size_t bytes) { return allocate(bytes).start; }

EXPORTED("variant") int32_t variant_export(void) {
    model_instance instance;
    model_init(&instance, NULL, NULL, 0);
    return instance.variant;
}

static tosac_net net;

/* The weights are only those of the variant. */
EXPORTED("start") const char *start_export(char *weights, int32_t variant, int32_t threads) {
    net.weights.start = weights;
    const char *failure = set_up(&net, threads);
    if (failure || net.instance.variant == variant) return failure;
    return "this engine's relaxed SIMD changes as it optimises: load({ relaxed: false })";
}

/* Where an input of this length is to be written, or null. */
EXPORTED("place") void *place_export(int32_t index, size_t bytes) { return has_room(&net, index, bytes) ? net.inputs[index].start : NULL; }

EXPORTED("setInput") const char *set_input_export(int32_t index, size_t bytes, const int64_t *shape, int32_t rank) {
    return tosac_net_set_input(&net, index, net.inputs[index].start, bytes, shape, rank);
}

static void after_dispatch(void *context, size_t dispatch) { (void)context, note_dispatch(dispatch); }

EXPORTED("run") const char *run_export(int is_watched) {
    net.instance.after_dispatch = is_watched ? after_dispatch : NULL;
    return tosac_net_run(&net);
}

EXPORTED("outputShape") const int64_t *output_shape_export(int32_t index) { return tosac_net_output_shape(&net, index); }
EXPORTED("outputData") const void *output_data_export(int32_t index) { return tosac_net_output_data(&net, index); }
EXPORTED("reset") void reset_export(void) { tosac_net_reset(&net); }
EXPORTED("setSeed") void set_seed_export(uint64_t seed) { tosac_net_set_seed(&net, seed); }
