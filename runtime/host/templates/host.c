/* What the loader adds to a folder when it builds one. It uses only the documented header, so a folder
 * needs no stable layout of structures to open in a later release.
 */
#include <stdint.h>
#include <string.h>

#include "model.h"

struct host {
    model_instance instance;
    model_pool pool;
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

/* Takes the call's `dims`, and adds those that depend on data. The outputs stay in the arena, at `offsets`. */
int tosac_call(struct host *host, ptrdiff_t *dims, const struct bytes *inputs, size_t *offsets) {
    model_instance *instance = &host->instance;
    const void *pointers[MODEL_INPUTS + 1] = {NULL};
    model_tensor tensor;
    for (int k = 0; k < MODEL_DIMS; ++k) instance->dims[k] = dims[k];
    for (int k = 0; k < MODEL_INPUTS; ++k) {
        const int error = model_input(dims, k, &tensor);
        if (error || tensor.bytes != inputs[k].length) return error ? error : MODEL_ERROR_SHAPE;
        if (tensor.bytes == 0) continue;
        if ((uintptr_t)inputs[k].start % tensor.element_bytes == 0) {
            pointers[k] = inputs[k].start;
        } else {
            memcpy((char *)instance->arena + tensor.offset, inputs[k].start, tensor.bytes);
        }
    }
    int error = model_run(instance, pointers, NULL);
    for (int k = 0; k < MODEL_DIMS; ++k) dims[k] = instance->last_dims[k];
    for (int k = 0; !error && k < MODEL_OUTPUTS; ++k) {
        error = model_output(dims, k, &tensor);
        if (!error) offsets[k] = tensor.offset;
    }
    return error;
}
