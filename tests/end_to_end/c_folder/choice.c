/* Prints the variant that an instance takes, after a call on two threads, or why it takes none. */
#include <stdio.h>

#include "net.h"
#include "net_pool.h"

static unsigned char weights[NET_WEIGHTS_BYTES + 1] __attribute__((aligned(NET_ALIGNMENT)));
static unsigned char arena[NET_ARENA_BYTES] __attribute__((aligned(NET_ALIGNMENT)));
static net_pool pool;

int main(void) {
    FILE *file = fopen("net/weights.bin", "rb");
    if (!file || fread(weights, 1, NET_WEIGHTS_BYTES, file) != NET_WEIGHTS_BYTES || fclose(file)) return 1;
    net_instance instance;
    const int refusal = net_init(&instance, weights, arena, sizeof arena);
    if (net_pool_start(&pool, 2)) return 1;
    instance.parallel_for = net_pool_run;
    instance.parallel_context = &pool;
    /* A caller that ignores the refusal gets it again. */
    const int error = net_run(&instance, NULL, NULL);
    net_pool_stop(&pool);
    puts(error ? net_error_message(error) : instance.cpu);
    return error != refusal || (error && error != NET_ERROR_PROCESSOR);
}
