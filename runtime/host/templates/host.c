/* What the loader adds to a folder when it builds one. It uses only the documented header, so a folder
 * needs no stable layout of structures to open in a later release.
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

/* Takes the call's `dims`, and adds those that depend on data. The outputs stay in the arena, at `offsets`. */
int tosac_call(struct host *host, ptrdiff_t *dims, const struct bytes *inputs, size_t *offsets, grow_function *grow,
               void *context) {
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
    error = make_room(instance, grow, context, end);
    if (error) return error;
    for (int k = 0; k < MODEL_INPUTS; ++k) {
        if (pointers[k] || inputs[k].length == 0) continue;
        memcpy((char *)instance->arena + tensors[k].offset, inputs[k].start, inputs[k].length);
    }
    error = model_run(instance, pointers, NULL);
    for (int k = 0; k < MODEL_DIMS; ++k) dims[k] = instance->last_dims[k];
    if (!error) error = model_every_result(instance, tensors);
    for (int k = 0; !error && k < MODEL_OUTPUTS; ++k) offsets[k] = tensors[k].offset;
    return error;
}
