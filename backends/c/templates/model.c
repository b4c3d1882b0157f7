/* The driver: it lays out the arena, and follows the steps that model_program.h lists. */
#include "model.h"

#include <stdint.h>
#if __STDC_HOSTED__
#include <string.h>
#else
/* C compilers ask these of every environment. */
void *memcpy(void *to, const void *from, size_t bytes);
void *memmove(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);
#endif

typedef void kernel_function(void *const *arrays, const ptrdiff_t *sizes, ptrdiff_t begin, ptrdiff_t end);

/* An integer that depends on the dimensions. Other tables name one by its position in `formulas`. */
struct formula {
    enum { CONSTANT, DIMENSION, ADD, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM } operation;
    uint32_t left, right;
    int64_t value;
};

struct dimension {
    enum { FROM_INPUT, CARRIED, FROM_DATA } source;
    ptrdiff_t least, initial;
    uint32_t greatest, next;
};

struct buffer {
    enum { IN_ARENA, IN_SLOT, IN_WEIGHTS } place;
    int input, output; /* Which one it is, or -1. */
    size_t at;
};

/* Here and below, a list is a position in `lists`. */
struct port {
    const char *name;
    size_t element_bytes;
    int rank;
    uint32_t shape_list, bytes, buffer;
};

struct state {
    size_t in_arena, in_weights, bytes;
};

struct kernel {
    kernel_function *function;
    uint32_t groups;
    int array_count, dimension_count;
    uint32_t dimension_list;
};

struct step {
    enum {
        DISPATCH,    /* A kernel, and a list: the dispatch's number, then its buffers. */
        REQUIRE,     /* A formula, and the error if it is negative. */
        READ_SIZE,   /* A buffer, and the dimension that gets its value. */
        JUMP_UNLESS, /* A buffer, and the step to go to if it holds 0. */
        JUMP,        /* Nothing, and the step to go to. */
        FINISH,
        SET_SIZE /* A formula, and the dimension that gets its value. */
    } operation;
    uint32_t first, second;
};

/* The steps and the kernels for one processor. The most capable comes first. */
struct variant {
    const char *cpu;
    unsigned features;
    const unsigned *built_with; /* Those of the features that the compiler's options turned on. */
    uint32_t first_step, first_fault;
};

#include "model_program.h"

/* The sizes and places of one call. */
struct layout {
    ptrdiff_t dims[MODEL_DIMS + 1];
    size_t slots[SLOT_COUNT + 1]; /* Where each starts, and then where the arena ends. */
    int overflowed;
};

static uint64_t magnitude(int64_t value) {
    return value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
}

static int64_t overflow(struct layout *layout) {
    layout->overflowed = 1;
    return 0;
}

static int64_t evaluate(struct layout *layout, uint32_t position) {
    const struct formula *formula = &formulas[position];
    if (formula->operation == CONSTANT) return formula->value;
    if (formula->operation == DIMENSION) return layout->dims[formula->left];
    const int64_t a = evaluate(layout, formula->left), b = evaluate(layout, formula->right);
    switch (formula->operation) {
    case ADD:
        return (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b) ? overflow(layout) : a + b;
    case MULTIPLY:
        if ((magnitude(a) | magnitude(b)) <= INT32_MAX || a == 0) return a * b;
        return magnitude(b) > INT64_MAX / magnitude(a) ? overflow(layout) : a * b;
    case DIVIDE:
        return b > 0 ? a / b - (a % b < 0) : 0;
    case MINIMUM:
        return a < b ? a : b;
    default:
        return a > b ? a : b;
    }
}

static ptrdiff_t narrow(struct layout *layout, int64_t value) {
    return (ptrdiff_t)((ptrdiff_t)value == value ? value : overflow(layout));
}

static ptrdiff_t evaluate_count(struct layout *layout, uint32_t position) {
    const int64_t value = evaluate(layout, position);
    return value < 0 ? 0 : narrow(layout, value);
}

static int lay_out(struct layout *layout, const ptrdiff_t *dims) {
    if (!dims && MODEL_DIMS > 0) return MODEL_ERROR_ARGUMENT;
    layout->overflowed = 0;
    memset(layout->dims, 0, sizeof layout->dims);
    for (int k = 0; k < MODEL_DIMS; ++k) layout->dims[k] = dims[k];
    for (int k = 0; k < MODEL_DIMS; ++k) {
        if (dimensions[k].source == FROM_DATA) continue;
        if (dims[k] < dimensions[k].least || dims[k] > evaluate(layout, dimensions[k].greatest)) {
            return MODEL_ERROR_RANGE;
        }
    }
    layout->slots[0] = fixed_bytes;
    for (int k = 0; k < SLOT_COUNT; ++k) {
        const size_t end = layout->slots[k] + (size_t)evaluate_count(layout, lists[SLOT_LIST + k]);
        if (end > PTRDIFF_MAX - MODEL_ALIGNMENT) return MODEL_ERROR_RANGE;
        layout->slots[k + 1] = (end + MODEL_ALIGNMENT - 1) / MODEL_ALIGNMENT * MODEL_ALIGNMENT;
    }
    return layout->overflowed ? MODEL_ERROR_RANGE : MODEL_OK;
}

static size_t arena_offset(const struct layout *layout, const struct buffer *buffer) {
    return buffer->place == IN_SLOT ? layout->slots[buffer->at] : buffer->at;
}

struct call {
    const model_instance *instance;
    const void *const *inputs;
    void *const *outputs;
    struct layout layout;
};

static void *address(const struct call *call, uint32_t position) {
    const struct buffer *buffer = &buffers[position];
    if (buffer->place == IN_WEIGHTS) return (char *)call->instance->weights + buffer->at;
    if (buffer->input >= 0 && call->inputs && call->inputs[buffer->input]) return (void *)call->inputs[buffer->input];
    if (buffer->output >= 0 && call->outputs && call->outputs[buffer->output]) return call->outputs[buffer->output];
    return (char *)call->instance->arena + arena_offset(&call->layout, buffer);
}

static int32_t read_integer(const struct call *call, uint32_t buffer) {
    int32_t value;
    memcpy(&value, address(call, buffer), sizeof value);
    return value;
}

static const struct variant *variant_of(const struct call *call) {
    return &variants[VARIANT_COUNT > 1 ? call->instance->variant : 0];
}

static int reported_fault(const struct call *call) {
    const int32_t status = HAS_STATUS ? read_integer(call, STATUS_BUFFER) : 0;
    return status ? MODEL_ERROR_CHECK + (int)variant_of(call)->first_fault + (int)status - 1 : MODEL_OK;
}

struct job {
    kernel_function *function;
    void *arrays[MOST_ARRAYS + 1];
    ptrdiff_t sizes[MODEL_DIMS + 1];
};

static void work(void *argument, ptrdiff_t begin, ptrdiff_t end) {
    const struct job *job = argument;
    job->function(job->arrays, job->sizes, begin, end);
}

static void dispatch(struct call *call, const struct kernel *kernel, const uint32_t *list) {
    const model_instance *instance = call->instance;
    const ptrdiff_t groups = evaluate_count(&call->layout, kernel->groups);
    struct job job;
    job.function = kernel->function;
    for (int k = 0; k < kernel->array_count; ++k) job.arrays[k] = address(call, list[k + 1]);
    for (int k = 0; k < kernel->dimension_count; ++k) {
        job.sizes[k] = call->layout.dims[lists[kernel->dimension_list + (uint32_t)k]];
    }
    if (groups > 1 && instance->parallel_for) {
        instance->parallel_for(instance->parallel_context, work, &job, groups);
    } else if (groups > 0) {
        work(&job, 0, groups);
    }
    if (instance->after_dispatch) instance->after_dispatch(instance->after_dispatch_context, list[0]);
}

static int follow_steps(struct call *call) {
    for (uint32_t next = variant_of(call)->first_step; !call->layout.overflowed;) {
        const struct step *step = &steps[next++];
        if (step->operation == DISPATCH) {
            dispatch(call, &kernels[step->first], &lists[step->second]);
            continue;
        }
        const int fault = reported_fault(call);
        if (fault) return fault;
        if (SETS_SIZES && step->operation == SET_SIZE) {
            call->layout.dims[step->second] = narrow(&call->layout, evaluate(&call->layout, step->first));
            continue;
        }
        switch (step->operation) {
        case REQUIRE:
            if (evaluate(&call->layout, step->first) < 0) return MODEL_ERROR_CHECK + (int)step->second;
            break;
        case READ_SIZE:
            call->layout.dims[step->second] = read_integer(call, step->first);
            break;
        case JUMP_UNLESS:
            if (!read_integer(call, step->first)) next = step->second;
            break;
        case JUMP:
            next = step->second;
            break;
        default:
            return MODEL_OK;
        }
    }
    return MODEL_ERROR_RANGE;
}

static int is_aligned(const void *pointer, size_t alignment) {
    return (uintptr_t)pointer % alignment == 0;
}

int model_run(model_instance *instance, const void *const *inputs, void *const *outputs) {
    if (instance->variant < 0) return MODEL_ERROR_PROCESSOR;
    if (!instance->weights) return MODEL_ERROR_WEIGHTS;
    for (int k = 0; inputs && k < MODEL_INPUTS; ++k) {
        if (!is_aligned(inputs[k], ports[k].element_bytes)) return MODEL_ERROR_ARGUMENT;
    }
    for (int k = 0; outputs && k < MODEL_OUTPUTS; ++k) {
        if (!is_aligned(outputs[k], ports[MODEL_INPUTS + k].element_bytes)) return MODEL_ERROR_ARGUMENT;
    }
    struct call call;
    call.instance = instance;
    call.inputs = inputs;
    call.outputs = outputs;
    int error = lay_out(&call.layout, instance->dims);
    if (error) return error;
    if (call.layout.slots[SLOT_COUNT] > instance->arena_bytes) return MODEL_ERROR_ARENA;
    if (HAS_STATUS) memset(address(&call, STATUS_BUFFER), 0, sizeof(int32_t));
    error = follow_steps(&call);
    if (error) return error;
    memcpy(instance->last_dims, call.layout.dims, sizeof instance->last_dims);
    for (int k = 0; k < MODEL_DIMS; ++k) {
        if (dimensions[k].source == CARRIED) instance->dims[k] = evaluate_count(&call.layout, dimensions[k].next);
    }
    return MODEL_OK;
}

void model_reset(model_instance *instance) {
    for (int k = 0; k < STATE_COUNT; ++k) {
        const char *initial = (const char *)instance->weights + states[k].in_weights;
        memcpy((char *)instance->arena + states[k].in_arena, initial, states[k].bytes);
    }
    for (int k = 0; k < MODEL_DIMS; ++k) {
        if (dimensions[k].source == CARRIED) instance->dims[k] = dimensions[k].initial;
    }
}

int model_move_arena(model_instance *instance, void *arena, size_t arena_bytes) {
    if (!arena || !is_aligned(arena, MODEL_ALIGNMENT)) return MODEL_ERROR_ARGUMENT;
    if (arena_bytes < state_bytes) return MODEL_ERROR_ARENA;
    if (instance->arena) memmove(arena, instance->arena, state_bytes);
    instance->arena = arena;
    instance->arena_bytes = arena_bytes;
    return MODEL_OK;
}

/* The first that can run here, or -1. One that was built without its options is plain, slow loops, and a last resort. */
static int choose_variant(void) {
    const unsigned present = processor_features();
    int last_resort = -1;
    for (int k = 0; k < VARIANT_COUNT; ++k) {
        if (*variants[k].built_with & ~present) continue;
        if (*variants[k].built_with == variants[k].features) return k;
        last_resort = k;
    }
    return last_resort;
}

static int has_own_stamp(const void *weights) {
    uint64_t stamp;
    memcpy(&stamp, weights, sizeof stamp);
    return stamp == weights_stamp;
}

int model_init(model_instance *instance, const void *weights, void *arena, size_t arena_bytes) {
    *instance = (model_instance){.variant = choose_variant()};
    if (instance->variant < 0) return MODEL_ERROR_PROCESSOR;
    if (!weights && MODEL_WEIGHTS_BYTES == 0) weights = arena;
    if (!weights || !is_aligned(weights, MODEL_ALIGNMENT)) return MODEL_ERROR_ARGUMENT;
    if (MODEL_WEIGHTS_BYTES > 0 && !has_own_stamp(weights)) return MODEL_ERROR_WEIGHTS;
    instance->weights = weights;
    instance->cpu = variants[instance->variant].cpu;
    const int error = model_move_arena(instance, arena, arena_bytes);
    if (error) return error;
    for (int k = 0; k < MODEL_DIMS; ++k) instance->dims[k] = instance->last_dims[k] = dimensions[k].initial;
    model_reset(instance);
    return MODEL_OK;
}

int model_set_shapes(model_instance *instance, const ptrdiff_t *const *shapes) {
    ptrdiff_t dims[MODEL_DIMS + 1];
    char is_known[MODEL_DIMS + 1] = {0};
    memcpy(dims, instance->dims, sizeof dims);
    for (int k = 0; k < MODEL_DIMS; ++k) is_known[k] = dimensions[k].source == CARRIED;
    for (int k = 0; k < MODEL_INPUTS; ++k) {
        for (int axis = 0; axis < ports[k].rank; ++axis) {
            if (!shapes || !shapes[k]) return MODEL_ERROR_ARGUMENT;
            const struct formula *extent = &formulas[lists[ports[k].shape_list + (uint32_t)axis]];
            if (extent->operation == DIMENSION && !is_known[extent->left]) {
                is_known[extent->left] = 1;
                dims[extent->left] = shapes[k][axis];
            }
            const int64_t expected = extent->operation == DIMENSION ? dims[extent->left] : extent->value;
            if (shapes[k][axis] != expected) return MODEL_ERROR_SHAPE;
        }
    }
    struct layout layout;
    const int error = lay_out(&layout, dims);
    if (!error) memcpy(instance->dims, dims, sizeof dims);
    return error;
}

int model_arena_bytes(const ptrdiff_t *dims, size_t *bytes) {
    struct layout layout;
    const int error = lay_out(&layout, dims);
    if (!error) *bytes = layout.slots[SLOT_COUNT];
    return error;
}

static int describe(const ptrdiff_t *dims, const struct port *port, model_tensor *tensor) {
    struct layout layout;
    const int error = lay_out(&layout, dims);
    if (error) return error;
    *tensor = (model_tensor){.name = port->name, .rank = port->rank, .element_bytes = port->element_bytes};
    for (int axis = 0; axis < port->rank; ++axis) {
        tensor->shape[axis] = evaluate_count(&layout, lists[port->shape_list + (uint32_t)axis]);
    }
    tensor->bytes = (size_t)evaluate_count(&layout, port->bytes);
    tensor->offset = arena_offset(&layout, &buffers[port->buffer]);
    return layout.overflowed ? MODEL_ERROR_RANGE : MODEL_OK;
}

int model_input(const ptrdiff_t *dims, int index, model_tensor *tensor) {
    if (index < 0 || index >= MODEL_INPUTS) return MODEL_ERROR_ARGUMENT;
    return describe(dims, &ports[index], tensor);
}

int model_output(const ptrdiff_t *dims, int index, model_tensor *tensor) {
    if (index < 0 || index >= MODEL_OUTPUTS) return MODEL_ERROR_ARGUMENT;
    return describe(dims, &ports[MODEL_INPUTS + index], tensor);
}

const char *model_error_message(int error) {
    static const char *const general[] = {
        "no error",
        "a pointer is null or misaligned, or there is no such input or output",
        "an input has the wrong shape, or disagrees with another input or with the state",
        "a dimension is out of range",
        "the arena is too small for these dimensions",
        "this processor lacks instructions that the code was built with: add portable to tosac's --cpu",
        "the weights are not those that were compiled with this code: use the weights.bin of its folder",
    };
    if (error < 0 || error >= MODEL_ERROR_CHECK + MESSAGE_COUNT) return "unknown error";
    return error < MODEL_ERROR_CHECK ? general[error] : messages[error - MODEL_ERROR_CHECK];
}
