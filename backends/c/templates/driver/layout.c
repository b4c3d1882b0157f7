
/* The sizes and places of one call. */
struct layout {
    ptrdiff_t dims[MODEL_DIMS + 1];
    size_t slots[SLOT_COUNT + 1]; /* Where each starts, and then where the growing slots do. */
    int overflowed;
    uint32_t sentence; /* Says which dimension is out of range. */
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

/* Where a slot ends, and the next one starts. */
static size_t slot_end(struct layout *layout, size_t start, size_t bytes) {
    const size_t end = start + bytes;
    if (end > PTRDIFF_MAX - MODEL_ALIGNMENT) return (size_t)overflow(layout);
    return (end + MODEL_ALIGNMENT - 1) / MODEL_ALIGNMENT * MODEL_ALIGNMENT;
}

static int is_follower(int dimension) {
    return HAS_FOLLOWERS && dimensions[dimension].source == FOLLOWER;
}

/* Lays out all but the growing slots. */
static int lay_out(struct layout *layout, const ptrdiff_t *dims) {
    layout->overflowed = 0;
    layout->sentence = 0;
    if (!dims && MODEL_DIMS > 0) return MODEL_ERROR_ARGUMENT;
    memset(layout->dims, 0, sizeof layout->dims);
    for (int k = 0; k < MODEL_DIMS; ++k) layout->dims[k] = dims[k];
    for (int k = 0; k < MODEL_DIMS; ++k) {
        if (dimensions[k].source == FROM_DATA) continue;
        if (is_follower(k) && dims[k] == -1) layout->dims[k] = narrow(layout, evaluate(layout, dimensions[k].next));
        if (layout->dims[k] < dimensions[k].least || layout->dims[k] > evaluate(layout, dimensions[k].greatest)) {
            if (MODEL_CAN_GROW) layout->sentence = FIRST_RANGE_SENTENCE + (uint32_t)k;
            return MODEL_ERROR_RANGE;
        }
    }
    layout->slots[0] = fixed_bytes;
    for (int k = 0; k < SLOT_COUNT; ++k) {
        layout->slots[k + 1] = slot_end(layout, layout->slots[k], (size_t)evaluate_count(layout, lists[SLOT_LIST + k]));
    }
    return layout->overflowed ? MODEL_ERROR_RANGE : MODEL_OK;
}

/* Lays the growing slots out for their worst cases. Those that have none start empty. */
static int reserve_worst_cases(struct layout *layout, size_t *growing) {
    growing[0] = 0;
    for (int k = 0; k < MODEL_GROWING_SLOTS; ++k) {
        const ptrdiff_t bytes = k < BOUNDED_SLOT_COUNT ? evaluate_count(layout, lists[BOUNDED_SLOT_LIST + k]) : 0;
        growing[k + 1] = slot_end(layout, growing[k], (size_t)bytes);
    }
    slot_end(layout, layout->slots[SLOT_COUNT], growing[MODEL_GROWING_SLOTS]);
    return layout->overflowed ? MODEL_ERROR_RANGE : MODEL_OK;
}

/* `growing` says where each growing slot starts, counted from the first, and then where the last one ends. */
static size_t arena_end(const struct layout *layout, const size_t *growing) {
    return layout->slots[SLOT_COUNT] + (MODEL_GROWING_SLOTS > 0 ? growing[MODEL_GROWING_SLOTS] : 0);
}

static int is_growing(const struct buffer *buffer) {
    return MODEL_GROWING_SLOTS > 0 && buffer->place == IN_GROWING_SLOT;
}

static size_t arena_offset(const struct layout *layout, const size_t *growing, const struct buffer *buffer) {
    if (is_growing(buffer)) return layout->slots[SLOT_COUNT] + growing[buffer->at];
    return buffer->place == IN_SLOT ? layout->slots[buffer->at] : buffer->at;
}
