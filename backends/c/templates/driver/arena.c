
struct call {
    model_instance *instance;
    const void *const *inputs;
    void *const *outputs;
    struct layout layout;
};

static void *address(const struct call *call, uint32_t position) {
    const struct buffer *buffer = &buffers[position];
    if (buffer->place == IN_WEIGHTS) return (char *)call->instance->weights + buffer->at;
    if (buffer->input >= 0 && call->inputs && call->inputs[buffer->input]) return (void *)call->inputs[buffer->input];
    if (buffer->output >= 0 && call->outputs && call->outputs[buffer->output]) return call->outputs[buffer->output];
    return (char *)call->instance->arena + arena_offset(&call->layout, call->instance->growing, buffer);
}

static int can_grow(const model_instance *instance) {
    return MODEL_CAN_GROW && instance->grow_arena;
}

/* Sees that the arena has `bytes`. If it moves, the first `live_bytes` go along. */
static int require_arena(model_instance *instance, size_t bytes, size_t live_bytes) {
    if (bytes > instance->arena_bytes && can_grow(instance)) {
        instance->live_bytes = live_bytes < instance->arena_bytes ? live_bytes : instance->arena_bytes;
        instance->grow_arena(instance->grow_context, instance, bytes);
        instance->live_bytes = 0;
    }
    return bytes > instance->arena_bytes ? MODEL_ERROR_ARENA : MODEL_OK;
}

/* Makes room for what is known as a call starts. Growing slots stay as the last call left them, if that fits. */
static int start_arena(struct call *call) {
    model_instance *instance = call->instance;
    size_t live_bytes = 0;
    if (can_grow(instance)) {
        if (arena_end(&call->layout, instance->growing) > instance->arena_bytes) {
            memset(instance->growing, 0, sizeof instance->growing);
        }
        for (int k = 0; k < MODEL_INPUTS; ++k) {
            const size_t offset = arena_offset(&call->layout, instance->growing, &buffers[ports[k].buffer]);
            const size_t bytes = (size_t)evaluate_count(&call->layout, ports[k].bytes);
            const int is_in_arena = bytes > 0 && !(call->inputs && call->inputs[k]);
            if (is_in_arena && offset + bytes > live_bytes) live_bytes = offset + bytes;
        }
    } else if (MODEL_GROWING_SLOTS > 0 && reserve_worst_cases(&call->layout, instance->growing)) {
        return MODEL_ERROR_RANGE;
    }
    return require_arena(instance, arena_end(&call->layout, instance->growing), live_bytes);
}

/* Enlarges a growing slot that has fewer than `bytes`, and moves the later ones up. All keep their contents. */
static int grow_slot(struct call *call, size_t slot, size_t bytes) {
    model_instance *instance = call->instance;
    size_t *growing = instance->growing;
    const size_t held = growing[slot + 1] - growing[slot], end = arena_end(&call->layout, growing);
    if (bytes <= held) return MODEL_OK;
    /* With room to spare, a tensor that a loop appends to seldom moves the others. */
    if (can_grow(instance) && bytes - held < held / 2) bytes = held + held / 2;
    const size_t new_end = slot_end(&call->layout, end - held, bytes);
    const int error = call->layout.overflowed ? MODEL_ERROR_RANGE : require_arena(instance, new_end, end);
    if (error) return error;
    const size_t later = call->layout.slots[SLOT_COUNT] + growing[slot + 1], added = new_end - end;
    memmove((char *)instance->arena + later + added, (char *)instance->arena + later, end - later);
    for (size_t k = slot + 1; k <= MODEL_GROWING_SLOTS; ++k) growing[k] += added;
    return MODEL_OK;
}

/* Sees that a buffer can hold its tensor at the present sizes. */
static int make_room(struct call *call, uint32_t position) {
    const struct buffer *buffer = &buffers[position];
    if (!is_growing(buffer) || (buffer->output >= 0 && call->outputs && call->outputs[buffer->output])) return MODEL_OK;
    const size_t bytes = (size_t)evaluate_count(&call->layout, lists[GROWING_BYTES_LIST + position]);
    return call->layout.overflowed ? MODEL_ERROR_RANGE : grow_slot(call, buffer->at, bytes);
}
