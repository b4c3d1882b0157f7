/* Takes the folder's own weights, and then another build's of the same length. */
#include "support.h"

#include "net.h"

int main(int argc, char **argv) {
    assert(argc == 3);
    void *own = read_file(argv[1], NET_WEIGHTS_BYTES), *other = read_file(argv[2], NET_WEIGHTS_BYTES);
    void *arena = memset(allocate(NET_ARENA_BYTES), 0, NET_ARENA_BYTES);
    net_instance instance;
    assert(net_init(&instance, own, arena, NET_ARENA_BYTES) == NET_OK);
    assert(net_run(&instance, NULL, NULL) == NET_OK);

    assert(net_init(&instance, other, arena, NET_ARENA_BYTES) == NET_ERROR_WEIGHTS);
    assert(strstr(net_error_message(NET_ERROR_WEIGHTS), "weights.bin"));
    /* A caller that ignores the refusal gets it again. */
    assert(net_run(&instance, NULL, NULL) == NET_ERROR_WEIGHTS);
    /* So does one that never read the file. */
    assert(net_init(&instance, memset(other, 0, NET_WEIGHTS_BYTES), arena, NET_ARENA_BYTES) == NET_ERROR_WEIGHTS);
    free(own);
    free(other);
    free(arena);
    return 0;
}
