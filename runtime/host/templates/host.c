/* What the loader adds to a folder when it builds one. It uses only the documented header, so a folder
 * needs no stable layout of structures to open in a later release. A folder's own library holds this too, so the
 * functions here are part of its format.
 */
#include <stdint.h>
#include <string.h>

#include "model.h"

struct host {
    model_instance instance;
    model_pool pool;
    model_tensor tensors[MODEL_INPUTS + MODEL_OUTPUTS + 1];
};

/* What the manifest must agree with. */
const size_t tosac_facts[] = {
    sizeof(struct host), MODEL_INPUTS, MODEL_OUTPUTS, MODEL_DIMS, MODEL_WEIGHTS_BYTES, MODEL_STATE_BYTES,
};

int tosac_start_threads(struct host *host, int threads) {
    if (threads <= 1) return 0;
    const int error = model_pool_start(&host->pool, threads < MODEL_POOL_MAX_THREADS ? threads : MODEL_POOL_MAX_THREADS);
    if (error) return error;
    host->instance.parallel_for = model_pool_run;
    host->instance.parallel_context = &host->pool;
    return 0;
}

/* For a process that was forked, and so has the pool but not its threads. */
void tosac_forget_threads(struct host *host) {
    host->instance.parallel_for = NULL;
}

void tosac_stop_threads(struct host *host) {
    if (host->instance.parallel_for) model_pool_stop(&host->pool);
}

void tosac_watch(struct host *host, void (*after_dispatch)(void *context, size_t dispatch), void *context) {
    host->instance.after_dispatch = after_dispatch;
    host->instance.after_dispatch_context = context;
}

struct bytes {
    const void *start;
    size_t length;
};

typedef void grow_function(void *context, model_instance *instance, size_t bytes);

/* Makes room for what the loader puts in the arena. Firmware and format 2 cannot ask for more, so they get all. */
static int make_room(model_instance *instance, grow_function *grow, void *context, size_t bytes) {
#if MODEL_CAN_GROW
    instance->grow_arena = grow;
    instance->grow_context = context;
#else
    const int error = model_arena_bytes(instance->dims, &bytes);
    if (error) return error;
#endif
    if (bytes > instance->arena_bytes) grow(context, instance, bytes);
    return bytes > instance->arena_bytes ? MODEL_ERROR_ARENA : MODEL_OK;
}

#if !MODEL_CAN_GROW
static int model_every_input(const ptrdiff_t *dims, model_tensor *tensors) {
    int error = MODEL_OK;
    for (int k = 0; !error && k < MODEL_INPUTS; ++k) error = model_input(dims, k, &tensors[k]);
    return error;
}

static int model_every_result(const model_instance *instance, model_tensor *tensors) {
    int error = MODEL_OK;
    for (int k = 0; !error && k < MODEL_OUTPUTS; ++k) error = model_output(instance->last_dims, k, &tensors[k]);
    return error;
}
#endif

/* Takes the call's `dims`, and adds those that depend on data. An output with no pointer stays in the arena, at its
 * entry of `offsets`. One with the wrong length gives -1. */
int tosac_call(struct host *host, ptrdiff_t *dims, const struct bytes *inputs, const struct bytes *outputs,
               size_t *offsets, grow_function *grow, void *context) {
    model_instance *instance = &host->instance;
    const void *pointers[MODEL_INPUTS + 1] = {NULL};
    model_tensor *const tensors = host->tensors;
    size_t end = 0;
    for (int k = 0; k < MODEL_DIMS; ++k) instance->dims[k] = dims[k];
    int error = model_every_input(dims, tensors);
    if (error) return error;
    for (int k = 0; k < MODEL_INPUTS; ++k) {
        const model_tensor *tensor = &tensors[k];
        if (tensor->bytes != inputs[k].length) return MODEL_ERROR_SHAPE;
        if (tensor->bytes > 0 && (uintptr_t)inputs[k].start % tensor->element_bytes == 0) pointers[k] = inputs[k].start;
        if (!pointers[k] && tensor->offset + tensor->bytes > end) end = tensor->offset + tensor->bytes;
    }
    void *places[MODEL_OUTPUTS + 1] = {NULL};
    int in_arena = 0;
    for (int k = 0; k < MODEL_OUTPUTS; ++k) in_arena += !(places[k] = (void *)outputs[k].start);
    if (in_arena < MODEL_OUTPUTS) {
        memcpy(instance->last_dims, instance->dims, sizeof instance->dims);
        error = model_every_result(instance, tensors + MODEL_INPUTS);
        if (error) return error;
        for (int k = 0; k < MODEL_OUTPUTS; ++k) {
            if (places[k] && tensors[MODEL_INPUTS + k].bytes != outputs[k].length) return -1;
        }
    }
    error = make_room(instance, grow, context, end);
    if (error) return error;
    for (int k = 0; k < MODEL_INPUTS; ++k) {
        if (pointers[k] || inputs[k].length == 0) continue;
        memcpy((char *)instance->arena + tensors[k].offset, inputs[k].start, inputs[k].length);
    }
    error = model_run(instance, pointers, places);
    for (int k = 0; k < MODEL_DIMS; ++k) dims[k] = instance->last_dims[k];
    if (error || !in_arena) return error;
    error = model_every_result(instance, tensors);
    for (int k = 0; !error && k < MODEL_OUTPUTS; ++k) offsets[k] = tensors[k].offset;
    return error;
}
