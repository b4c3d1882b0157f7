/* Sizes that depend on data, with and without `grow_arena`. The network is `appender` of growing_memory.rs. */
#include "support.h"

#include <stdint.h>

#include "net.h"

#define HAS_LOOP (NET_OUTPUTS == 4)

static int32_t list[1000], total;
static const void *const inputs[] = {list, &total};
static int growths;

static void grow_exactly(void *context, net_instance *instance, size_t bytes) {
    void *old = instance->arena;
    assert(context == &growths && bytes > instance->arena_bytes);
    assert(net_move_arena(instance, allocate(bytes), bytes) == NET_OK);
    free(old);
    ++growths;
}

static void refuse(void *context, net_instance *instance, size_t bytes) {
    (void)context, (void)instance, (void)bytes;
}

static void start(net_instance *instance, size_t bytes, ptrdiff_t n) {
    assert(net_init(instance, NULL, allocate(bytes), bytes) == NET_OK);
    instance->dims[NET_DIM_N] = n;
}

static void check_results(const net_instance *instance) {
    const ptrdiff_t n = instance->dims[NET_DIM_N], kept = total < n ? total : n;
    for (int k = 0; k < NET_OUTPUTS; ++k) {
        net_tensor tensor;
        const ptrdiff_t length = k == 0 || k == NET_OUTPUTS - 1 ? kept : total;
        assert(net_result(instance, k, &tensor) == NET_OK && tensor.shape[0] == length);
        assert(tensor.bytes == 4 * (size_t)length && tensor.offset + tensor.bytes <= instance->arena_bytes);
        const int32_t *elements = (const int32_t *)((const char *)instance->arena + tensor.offset);
        for (int at = 0; at < length && k < NET_OUTPUTS - 1; ++at) assert(elements[at] == (k ? k * (at + 1) : -at));
    }
}

static void the_arena_follows_the_data(void) {
    net_instance instance;
    start(&instance, 0, 1000);
    instance.grow_arena = refuse;
    assert(net_run(&instance, inputs, NULL) == NET_ERROR_ARENA);
    instance.grow_arena = grow_exactly;
    instance.grow_context = &growths;
    for (total = 0; total < 3000; total = 3 * total + 1) {
        assert(net_run(&instance, inputs, NULL) == NET_OK);
        check_results(&instance);
        assert(instance.arena_bytes <= sizeof list + 512 + 24 * (size_t)total);
        const int before = growths;
        assert(net_run(&instance, inputs, NULL) == NET_OK && growths == before);
        check_results(&instance);
    }
    assert(growths < 80);
    free(instance.arena);
}

static void inputs_in_the_arena_move_with_it(void) {
    net_instance instance;
    net_tensor tensor;
    const void *const only_total[] = {NULL, &total};
    start(&instance, sizeof list + 64, 1000);
    instance.grow_arena = grow_exactly;
    instance.grow_context = &growths;
    assert(net_input(instance.dims, 0, &tensor) == NET_OK);
    memcpy((char *)instance.arena + tensor.offset, list, tensor.bytes);
    total = 700;
    assert(net_run(&instance, only_total, NULL) == NET_OK);
    check_results(&instance);
    free(instance.arena);
}

static void without_the_callback_the_worst_case_is_reserved(void) {
    net_instance instance;
    net_tensor before, after;
    size_t bytes;
    const ptrdiff_t dims[NET_DIMS] = {100};
    assert(net_arena_bytes(dims, &bytes) == NET_OK && net_output(dims, 0, &before) == NET_OK && before.bytes == 400);
    start(&instance, bytes + (HAS_LOOP ? 2 * 640 : 0), 100);
    for (total = 160; total >= 0; total -= 40) {
        assert(net_run(&instance, inputs, NULL) == NET_OK);
        check_results(&instance);
        assert(net_result(&instance, 0, &after) == NET_OK && after.offset == before.offset);
        assert(net_output(instance.last_dims, 0, &after) == NET_OK && after.offset == before.offset);
    }
    total = 161;
    assert(net_run(&instance, inputs, NULL) == (HAS_LOOP ? NET_ERROR_ARENA : NET_OK));

    int32_t *head = allocate(before.bytes);
    void *outputs[NET_OUTPUTS] = {head};
    total = 120;
    assert(net_run(&instance, inputs, outputs) == NET_OK && head[99] == -99);
    if (HAS_LOOP) {
        outputs[1] = head;
        const int error = net_run(&instance, inputs, outputs);
        assert(error == NET_ERROR_ARGUMENT && strstr(net_explain(&instance, error), "output \"t3\" has no bound"));
    }
    free(head);
    free(instance.arena);
}

int main(void) {
#if !HAS_LOOP
    assert(NET_ARENA_BYTES >= 3 * 4 * 5000);
#endif
    for (int at = 0; at < 1000; ++at) list[at] = -at;
    the_arena_follows_the_data();
    inputs_in_the_arena_move_with_it();
    without_the_callback_the_worst_case_is_reserved();
    return 0;
}
