/* Open dimensions, state and every error code, on a model that sums the rows of a growing cache. */
#include "support.h"

#include "cache.h"

static const float entries[] = {1, 2, 3, 4, 5, 6, 7, 8}, scale[] = {1, 10, 100, 1000};
static const void *const inputs[] = {entries, scale};
static float total[2];
static void *const outputs[] = {total};

static int set_shapes(cache_instance *instance, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t scales) {
    const ptrdiff_t first[] = {rows, columns}, second[] = {scales, 1};
    const ptrdiff_t *const shapes[] = {first, second};
    return cache_set_shapes(instance, shapes);
}

static void fit_arena(cache_instance *instance) {
    size_t bytes;
    void *old_arena = instance->arena;
    assert(cache_arena_bytes(instance->dims, &bytes) == CACHE_OK && bytes <= CACHE_ARENA_BYTES);
    assert(cache_move_arena(instance, allocate(bytes), bytes) == CACHE_OK);
    free(old_arena);
}

static int says(const cache_instance *instance, int error, const char *sentence) {
    return strcmp(cache_explain(instance, error), sentence) == 0;
}

static void wrong_shapes_change_nothing(cache_instance *instance) {
    assert(set_shapes(instance, 3, 2, 1) == CACHE_OK && set_shapes(instance, 2, 2, 2) == CACHE_OK);
    assert(set_shapes(instance, 3, 3, 3) == CACHE_ERROR_SHAPE);
    assert(says(instance, CACHE_ERROR_SHAPE, "axis 1 of input \"entries\" must be 2"));
    assert(set_shapes(instance, 3, 2, 2) == CACHE_ERROR_SHAPE);
    assert(strstr(cache_explain(instance, CACHE_ERROR_SHAPE), "must agree or be 1"));
    assert(set_shapes(instance, 5, 2, 5) == CACHE_ERROR_RANGE);
    assert(says(instance, CACHE_ERROR_RANGE, "axis 0 of input \"entries\" must be 1 to 4"));
    assert(set_shapes(instance, 0, 2, 0) == CACHE_ERROR_RANGE);
    assert(instance->dims[CACHE_DIM_NEW] == 2);
}

static void wrong_calls_are_refused(cache_instance *instance) {
    const void *const misaligned[] = {(const char *)entries + 1, scale};
    cache_tensor tensor;
    assert(cache_run(instance, inputs, outputs) == CACHE_ERROR_ARENA);
    fit_arena(instance);
    assert(cache_run(instance, misaligned, outputs) == CACHE_ERROR_ARGUMENT);
    assert(cache_move_arena(instance, (char *)instance->arena + 8, instance->arena_bytes) == CACHE_ERROR_ARGUMENT);
    assert(cache_output(instance->dims, CACHE_OUTPUTS, &tensor) == CACHE_ERROR_ARGUMENT);
    assert(cache_input(NULL, 0, &tensor) == CACHE_ERROR_ARGUMENT);
    instance->dims[CACHE_DIM_NEW] = 5;
    assert(cache_run(instance, inputs, outputs) == CACHE_ERROR_RANGE);
    assert(strcmp(cache_error_message(-1), cache_error_message(9999)) == 0);
}

static void state_grows_until_it_is_full(cache_instance *instance) {
    instance->dims[CACHE_DIM_NEW] = 2;
    assert(cache_run(instance, inputs, outputs) == CACHE_OK && total[0] == 31 && total[1] == 42);
    assert(instance->dims[CACHE_DIM_LENGTH] == 2 && instance->last_dims[CACHE_DIM_LENGTH] == 0);
    assert(set_shapes(instance, 3, 2, 3) == CACHE_OK);
    fit_arena(instance);
    assert(cache_run(instance, inputs, outputs) == CACHE_OK && total[0] == 562 && total[1] == 684);
    fit_arena(instance);
    const int error = cache_run(instance, inputs, outputs);
    assert(error >= CACHE_ERROR_CHECK && strstr(cache_error_message(error), "full"));
    assert(instance->dims[CACHE_DIM_LENGTH] == 5);
}

static void tensors_may_stay_in_the_arena(cache_instance *instance) {
    cache_tensor tensor;
    cache_reset(instance);
    assert(set_shapes(instance, 4, 2, 4) == CACHE_OK);
    fit_arena(instance);
    for (int k = 0; k < CACHE_INPUTS; ++k) {
        assert(cache_input(instance->dims, k, &tensor) == CACHE_OK && tensor.shape[0] == 4);
        memcpy((char *)instance->arena + tensor.offset, inputs[k], tensor.bytes);
    }
    assert(cache_run(instance, NULL, NULL) == CACHE_OK);
    assert(cache_output(instance->last_dims, 0, &tensor) == CACHE_OK && tensor.bytes == CACHE_OUTPUT_0_BYTES);
    memcpy(total, (char *)instance->arena + tensor.offset, tensor.bytes);
    assert(strcmp(tensor.name, "total") == 0 && total[0] == 7531 && total[1] == 8642);
}

int main(int argc, char **argv) {
    assert(argc == 2);
    cache_instance instance;
    void *weights = read_file(argv[1], CACHE_WEIGHTS_BYTES), *arena = allocate(CACHE_STATE_BYTES);
    assert(cache_init(&instance, weights, arena, CACHE_STATE_BYTES - 1) == CACHE_ERROR_ARENA);
    assert(cache_init(&instance, weights, arena, CACHE_STATE_BYTES) == CACHE_OK);
    wrong_shapes_change_nothing(&instance);
    wrong_calls_are_refused(&instance);
    state_grows_until_it_is_full(&instance);
    tensors_may_stay_in_the_arena(&instance);
    free(instance.arena);
    free(weights);
    return 0;
}
