/* The shared library's interface, on top of the network's own. Unlike that, it allocates memory and reads a file. */
#define _DEFAULT_SOURCE
#include "tosac_net.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../model.h"
#include "../model_pool.h"

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#elif defined(__linux__)
#include <sys/mman.h>
#endif

/* The inputs, and then the outputs. */
static const struct port {
    const char *name, *type;
    int32_t element_bytes, rank;
    int64_t shape[MODEL_MAX_RANK + 1];
} ports[] = {
@ports    {NULL, NULL, 0, -1, {0}},
};

static const char no_memory[] = "there is not enough memory";

struct block {
    void *held;
    char *start;
    size_t bytes;
};

struct tosac_net {
    model_pool pool;
    model_instance instance;
    struct block self, weights, arena, inputs[MODEL_INPUTS + 1];
    ptrdiff_t input_shapes[MODEL_INPUTS + 1][MODEL_MAX_RANK + 1];
    int64_t output_shapes[MODEL_OUTPUTS + 1][MODEL_MAX_RANK + 1];
    model_tensor results[MODEL_OUTPUTS + 1];
    int has_results;
};

/* `held` is null if there is no memory. */
static struct block allocate(size_t bytes) {
    enum { POOL_ALIGNMENT = 128, HUGE_PAGE_BYTES = 2 << 20 };
    const size_t alignment = bytes < HUGE_PAGE_BYTES ? POOL_ALIGNMENT : HUGE_PAGE_BYTES;
    struct block block = {bytes < SIZE_MAX / 2 ? calloc(bytes + alignment, 1) : NULL, NULL, bytes};
    if (!block.held) return block;
    block.start = (char *)block.held + (alignment - (uintptr_t)block.held % alignment);
#if defined(MADV_HUGEPAGE)
    if (alignment == HUGE_PAGE_BYTES) madvise(block.start, bytes, MADV_HUGEPAGE);
#endif
    return block;
}

static void grow(void *context, model_instance *instance, size_t bytes) {
    tosac_net *net = context;
    /* With room to spare, a size that keeps growing seldom moves the arena. */
    const size_t ample = net->arena.bytes + net->arena.bytes / 2;
    const struct block arena = allocate(bytes > ample ? bytes : ample);
    const int is_moved = arena.held && model_move_arena(instance, arena.start, arena.bytes) == MODEL_OK;
    free(is_moved ? net->arena.held : arena.held);
    if (is_moved) net->arena = arena;
}

static FILE *open_file(const char *path) {
#if defined(_WIN32)
    wchar_t wide[4096];
    return MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, sizeof wide / sizeof *wide) ? _wfopen(wide, L"rb") : NULL;
#else
    return fopen(path, "rb");
#endif
}

static const char *read_weights(const char *path, struct block *weights) {
    FILE *file = path ? open_file(path) : NULL;
    if (!file) return "cannot open the file of weights";
    *weights = allocate(MODEL_WEIGHTS_BYTES);
    const int is_whole = weights->held && fread(weights->start, 1, weights->bytes, file) == weights->bytes;
    const int is_longer = fgetc(file) != EOF;
    fclose(file);
    if (!weights->held) return no_memory;
    return is_whole && !is_longer ? NULL : model_error_message(MODEL_ERROR_WEIGHTS);
}

static const char *set_up(tosac_net *net, int32_t threads) {
    if (threads < 1) return "a network needs at least one thread";
    net->arena = allocate(MODEL_STATE_BYTES);
    if (!net->arena.held) return no_memory;
    const int error = model_init(&net->instance, net->weights.start, net->arena.start, net->arena.bytes);
    if (error) return model_error_message(error);
    net->instance.grow_arena = grow;
    net->instance.grow_context = net;
    if (threads == 1) return NULL;
    if (model_pool_start(&net->pool, threads < MODEL_POOL_MAX_THREADS ? threads : MODEL_POOL_MAX_THREADS)) {
        return "cannot start the threads";
    }
    net->instance.parallel_for = model_pool_run;
    net->instance.parallel_context = &net->pool;
    return NULL;
}

static const char *create(const tosac_net *first, const char *weights_file, int32_t threads, tosac_net **result) {
    *result = NULL;
    const struct block self = allocate(sizeof(tosac_net));
    if (!self.held) return no_memory;
    tosac_net *net = (tosac_net *)(void *)self.start;
    net->self = self;
    if (first) net->weights.start = first->weights.start;
    const char *failure = first ? NULL : read_weights(weights_file, &net->weights);
    if (!failure) failure = set_up(net, threads);
    if (failure) tosac_net_close(net);
    if (!failure) *result = net;
    return failure;
}

const char *tosac_net_open(const char *weights_file, int32_t threads, tosac_net **net) {
    return create(NULL, weights_file, threads, net);
}

const char *tosac_net_share(const tosac_net *first, int32_t threads, tosac_net **net) {
    return create(first, NULL, threads, net);
}

void tosac_net_close(tosac_net *net) {
    if (!net) return;
    if (net->instance.parallel_for) model_pool_stop(&net->pool);
    for (int k = 0; k < MODEL_INPUTS; ++k) free(net->inputs[k].held);
    free(net->arena.held);
    free(net->weights.held);
    free(net->self.held);
}

static const struct port *const no_port = &ports[MODEL_INPUTS + MODEL_OUTPUTS];

static const struct port *input_at(const tosac_net *net, int32_t index) {
    return net && index >= 0 && index < MODEL_INPUTS ? &ports[index] : no_port;
}

static const struct port *output_at(const tosac_net *net, int32_t index) {
    return net && index >= 0 && index < MODEL_OUTPUTS ? &ports[MODEL_INPUTS + index] : no_port;
}

static int is_computed(const tosac_net *net, int32_t index) {
    return output_at(net, index) != no_port && net->has_results;
}

int32_t tosac_net_input_count(const tosac_net *net) { return net ? MODEL_INPUTS : -1; }
const char *tosac_net_input_name(const tosac_net *net, int32_t index) { return input_at(net, index)->name; }
const char *tosac_net_input_type(const tosac_net *net, int32_t index) { return input_at(net, index)->type; }
int32_t tosac_net_input_rank(const tosac_net *net, int32_t index) { return input_at(net, index)->rank; }

const int64_t *tosac_net_input_shape(const tosac_net *net, int32_t index) {
    return input_at(net, index) == no_port ? NULL : input_at(net, index)->shape;
}

int32_t tosac_net_output_count(const tosac_net *net) { return net ? MODEL_OUTPUTS : -1; }
const char *tosac_net_output_name(const tosac_net *net, int32_t index) { return output_at(net, index)->name; }
const char *tosac_net_output_type(const tosac_net *net, int32_t index) { return output_at(net, index)->type; }
int32_t tosac_net_output_rank(const tosac_net *net, int32_t index) { return output_at(net, index)->rank; }

const int64_t *tosac_net_output_shape(const tosac_net *net, int32_t index) {
    if (is_computed(net, index)) return net->output_shapes[index];
    return output_at(net, index) == no_port ? NULL : output_at(net, index)->shape;
}

static int has_bytes(const struct port *port, const int64_t *shape, int64_t bytes) {
    int64_t needed = port->element_bytes;
    for (int axis = 0; axis < port->rank; ++axis) {
        if (shape[axis] < 0 || shape[axis] > PTRDIFF_MAX || (shape[axis] && needed > INT64_MAX / shape[axis])) return 0;
        needed *= shape[axis];
    }
    return needed == bytes;
}

static int has_room(tosac_net *net, int32_t index, size_t bytes) {
    if (net->inputs[index].held && net->inputs[index].bytes >= bytes) return 1;
    const struct block larger = allocate(bytes);
    if (!larger.held) return 0;
    free(net->inputs[index].held);
    net->inputs[index] = larger;
    return 1;
}

const char *tosac_net_set_input(tosac_net *net, int32_t index, const void *data, int64_t bytes, const int64_t *shape,
                                int32_t rank) {
    const struct port *port = input_at(net, index);
    if (port == no_port || (!data && bytes)) return model_error_message(MODEL_ERROR_ARGUMENT);
    if (shape && rank != port->rank) return "the input has another rank";
    if (!shape) shape = port->shape;
    if (!has_bytes(port, shape, bytes)) return "the input's length in bytes is not that of its shape and type";
    if (!has_room(net, index, (uint64_t)bytes < SIZE_MAX ? (size_t)bytes : SIZE_MAX)) return no_memory;
    if (bytes) memmove(net->inputs[index].start, data, (size_t)bytes);
    for (int axis = 0; axis < port->rank; ++axis) net->input_shapes[index][axis] = (ptrdiff_t)shape[axis];
    return NULL;
}

const char *tosac_net_run(tosac_net *net) {
    const ptrdiff_t *shapes[MODEL_INPUTS + 1] = {NULL};
    const void *inputs[MODEL_INPUTS + 1] = {NULL};
    net->has_results = 0;
    for (int k = 0; k < MODEL_INPUTS; ++k) {
        if (!net->inputs[k].held) return "an input has not been set";
        shapes[k] = net->input_shapes[k];
        inputs[k] = net->inputs[k].start;
    }
    int error = model_set_shapes(&net->instance, shapes);
    if (!error) error = model_run(&net->instance, inputs, NULL);
    if (!error) error = model_every_result(&net->instance, net->results);
    if (error) return error == MODEL_ERROR_ARENA ? no_memory : model_explain(&net->instance, error);
    for (int k = 0; k < MODEL_OUTPUTS; ++k) {
        for (int axis = 0; axis < net->results[k].rank; ++axis) net->output_shapes[k][axis] = net->results[k].shape[axis];
    }
    net->has_results = 1;
    return NULL;
}

const void *tosac_net_output_data(const tosac_net *net, int32_t index) {
    return is_computed(net, index) ? net->arena.start + net->results[index].offset : NULL;
}

int64_t tosac_net_output_bytes(const tosac_net *net, int32_t index) {
    return is_computed(net, index) ? (int64_t)net->results[index].bytes : -1;
}

void tosac_net_reset(tosac_net *net) { model_reset(&net->instance); }
void tosac_net_set_seed(tosac_net *net, uint64_t seed) { model_set_seed(&net->instance, seed); }
