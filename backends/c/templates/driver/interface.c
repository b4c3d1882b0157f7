
void model_reset(model_instance *instance) {
    for (int k = 0; k < STATE_COUNT; ++k) {
        const size_t kept = RANDOM_STATE >= 0 && k == RANDOM_STATE ? sizeof(uint64_t) : 0;
        const char *initial = (const char *)instance->weights + states[k].in_weights;
        memcpy((char *)instance->arena + states[k].in_arena + kept, initial + kept, states[k].bytes - kept);
    }
    for (int k = 0; k < MODEL_DIMS; ++k) {
        if (dimensions[k].source == CARRIED) instance->dims[k] = dimensions[k].initial;
    }
}

#if MODEL_HAS_SET_SEED
void model_set_seed(model_instance *instance, unsigned long long seed) {
    const uint32_t words[] = {(uint32_t)seed, (uint32_t)(seed >> 32), 0};
    for (int k = 0; k < STATE_COUNT; ++k) {
        if (RANDOM_STATE < 0 || k != RANDOM_STATE) continue;
        memcpy((char *)instance->arena + states[k].in_arena, words, sizeof words);
    }
}
#endif

int model_move_arena(model_instance *instance, void *arena, size_t arena_bytes) {
    if (!arena || !is_aligned(arena, MODEL_ALIGNMENT)) return MODEL_ERROR_ARGUMENT;
    const size_t kept = can_grow(instance) && instance->live_bytes > state_bytes ? instance->live_bytes : state_bytes;
    if (arena_bytes < kept) return MODEL_ERROR_ARENA;
    if (instance->arena) memmove(arena, instance->arena, kept);
    instance->arena = arena;
    instance->arena_bytes = arena_bytes;
    return MODEL_OK;
}

/*
 * The first that can run here, unless a later one extends it, or -1. One that was built without its options is plain,
 * slow loops, and a last resort.
 */
static int choose_variant(void) {
    const unsigned present = processor_features();
    int best = -1, last_resort = -1;
    for (int k = 0; k < VARIANT_COUNT; ++k) {
        if (*variants[k].built_with & ~present) continue;
        if (*variants[k].built_with != variants[k].features) last_resort = k;
        else if (best < 0 || !(variants[best].features & ~variants[k].features)) best = k;
    }
    return best < 0 ? last_resort : best;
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
#if MODEL_HAS_SET_SEED
    model_set_seed(instance, first_seed);
#endif
    return MODEL_OK;
}

/* Axes of one name may differ only where the checks that a call starts with allow it. */
static int check_unequal_axes(model_instance *instance, struct layout *layout) {
    for (const struct step *step = steps; step->operation == REQUIRE; ++step) {
        if (evaluate(layout, step->first) >= 0) continue;
        instance->failure = messages[step->second];
        return MODEL_ERROR_SHAPE;
    }
    return MODEL_OK;
}

int model_set_shapes(model_instance *instance, const ptrdiff_t *const *shapes) {
    ptrdiff_t dims[MODEL_DIMS + 1];
    char is_known[MODEL_DIMS + 1] = {0};
    memcpy(dims, instance->dims, sizeof dims);
    for (int k = 0; k < MODEL_DIMS; ++k) is_known[k] = dimensions[k].source == CARRIED;
    uint32_t sentence = FIRST_AXIS_SENTENCE;
    for (int k = 0; k < MODEL_INPUTS; ++k) {
        for (int axis = 0; axis < ports[k].rank; ++axis, ++sentence) {
            if (!shapes || !shapes[k]) return explained(instance, MODEL_ERROR_ARGUMENT, 0);
            const struct formula *extent = &formulas[lists[ports[k].shape_list + (uint32_t)axis]];
            if (extent->operation == DIMENSION && !is_known[extent->left]) {
                is_known[extent->left] = 1;
                dims[extent->left] = shapes[k][axis];
            }
            const int64_t expected = extent->operation == DIMENSION ? dims[extent->left] : extent->value;
            if (shapes[k][axis] != expected) return explained(instance, MODEL_ERROR_SHAPE, sentence);
        }
    }
    struct layout layout;
    const int error = lay_out(&layout, dims);
    for (int k = 0; !error && k < MODEL_DIMS; ++k) {
        if (!is_follower(k)) continue;
        if (dims[k] < 0) return explained(instance, MODEL_ERROR_RANGE, FIRST_RANGE_SENTENCE + (uint32_t)k);
        if (dims[k] == evaluate(&layout, dimensions[k].next)) dims[k] = -1;
        if (dims[k] >= 0 && check_unequal_axes(instance, &layout)) return MODEL_ERROR_SHAPE;
    }
    if (!error) memcpy(instance->dims, dims, sizeof dims);
    return explained(instance, error, layout.sentence);
}

int model_arena_bytes(const ptrdiff_t *dims, size_t *bytes) {
    struct layout layout;
    size_t growing[MODEL_GROWING_SLOTS + 1] = {0};
    int error = lay_out(&layout, dims);
    if (!error && MODEL_GROWING_SLOTS > 0) error = reserve_worst_cases(&layout, growing);
    if (!error) *bytes = arena_end(&layout, growing);
    return error;
}

/* With the growing slots of a call that has ended, it gives the real sizes. Otherwise it gives the worst cases. */
static int describe(const ptrdiff_t *dims, const size_t *growing, const struct port *port, int count, model_tensor *tensor) {
    struct layout layout;
    size_t reserved[MODEL_GROWING_SLOTS + 1] = {0};
    int error = lay_out(&layout, dims);
    for (; !error && count > 0; --count, ++port, ++tensor) {
        const struct buffer *buffer = &buffers[port->buffer];
        if (!growing && is_growing(buffer)) error = reserve_worst_cases(&layout, reserved);
        *tensor = (model_tensor){.name = port->name, .rank = port->rank, .element_bytes = port->element_bytes};
        tensor->bytes = growing ? port->element_bytes : (size_t)evaluate_count(&layout, port->bytes);
        for (int axis = 0; axis < port->rank; ++axis) {
            tensor->shape[axis] = evaluate_count(&layout, lists[port->shape_list + (uint32_t)axis]);
            if (growing) tensor->bytes *= (size_t)tensor->shape[axis];
        }
        tensor->offset = arena_offset(&layout, growing ? growing : reserved, buffer);
    }
    return error ? error : layout.overflowed ? MODEL_ERROR_RANGE : MODEL_OK;
}

int model_input(const ptrdiff_t *dims, int index, model_tensor *tensor) {
    if (index < 0 || index >= MODEL_INPUTS) return MODEL_ERROR_ARGUMENT;
    return describe(dims, NULL, &ports[index], 1, tensor);
}

int model_output(const ptrdiff_t *dims, int index, model_tensor *tensor) {
    if (index < 0 || index >= MODEL_OUTPUTS) return MODEL_ERROR_ARGUMENT;
    return describe(dims, NULL, &ports[MODEL_INPUTS + index], 1, tensor);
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

#if MODEL_CAN_GROW
int model_result(const model_instance *instance, int index, model_tensor *tensor) {
    if (index < 0 || index >= MODEL_OUTPUTS) return MODEL_ERROR_ARGUMENT;
    return describe(instance->last_dims, instance->growing, &ports[MODEL_INPUTS + index], 1, tensor);
}

int model_every_input(const ptrdiff_t *dims, model_tensor *tensors) {
    return describe(dims, NULL, ports, MODEL_INPUTS, tensors);
}

int model_every_result(const model_instance *instance, model_tensor *tensors) {
    return describe(instance->last_dims, instance->growing, ports + MODEL_INPUTS, MODEL_OUTPUTS, tensors);
}

const char *model_explain(const model_instance *instance, int error) {
    return error && instance->failure && *instance->failure ? instance->failure : model_error_message(error);
}
#endif
