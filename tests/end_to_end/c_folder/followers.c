/* Two inputs whose axes share the name "n", and that the network only joins. A third must equal the second. */
#include "support.h"

#include "net.h"

static net_instance instance;

static int set_shapes(ptrdiff_t first, ptrdiff_t second) {
    const ptrdiff_t *const shapes[] = {&first, &second, &second};
    return net_set_shapes(&instance, shapes);
}

static void check_length(ptrdiff_t first, ptrdiff_t second) {
    static const float left[] = {1, 2, 3, 4}, right[] = {5, 6, 7, 8};
    const void *const inputs[] = {left, right, right};
    float joined[8];
    void *const outputs[] = {joined};
    net_tensor tensor;
    assert(net_input(instance.dims, 1, &tensor) == NET_OK && tensor.shape[0] == second);
    assert(net_run(&instance, inputs, outputs) == NET_OK && joined[first + second - 1] == right[second - 1]);
    assert(net_output(instance.last_dims, 0, &tensor) == NET_OK && tensor.shape[0] == first + second);
}

int main(void) {
    assert(net_init(&instance, NULL, allocate(NET_ARENA_BYTES), NET_ARENA_BYTES) == NET_OK);
    assert(NET_INPUT_DIMS == 1 && NET_DIM_N == 0 && instance.dims[NET_DIM_LEFT_0] == -1);
    instance.dims[NET_DIM_N] = 3;
    check_length(3, 3);
    assert(set_shapes(1, 4) == NET_OK);
    check_length(1, 4);
    assert(set_shapes(2, 2) == NET_OK && instance.dims[NET_DIM_LEFT_0] == -1);
    instance.dims[NET_DIM_N] = 4;
    check_length(4, 4);
    assert(set_shapes(-1, 2) == NET_ERROR_RANGE && set_shapes(5, 2) == NET_ERROR_RANGE);
    assert(strcmp(net_explain(&instance, NET_ERROR_RANGE), "axis 0 of input \"left\" must be 0 to 4") == 0);
    const ptrdiff_t two = 2, three = 3, *const unequal[] = {&two, &two, &three};
    assert(net_set_shapes(&instance, unequal) == NET_ERROR_SHAPE);
    const char *sentence = net_explain(&instance, NET_ERROR_SHAPE);
    assert(strcmp(sentence, "axis 0 of input \"twin\" must equal axis 0 of input \"right\"") == 0);
    free(instance.arena);
    return 0;
}
