/* One function for Rust to call, so that it need not repeat the header's structures. */
#include "shapes.h"

/* Returns null, or a message in static storage. */
const char *classify(const void *weights, const float (*image)[16 * 16], float (*probabilities)[4]) {
    _Static_assert(sizeof *image == SHAPES_INPUT_0_BYTES && sizeof *probabilities == SHAPES_OUTPUT_0_BYTES, "sizes");
    /* That of a larger model belongs on the heap. */
    _Alignas(SHAPES_ALIGNMENT) char arena[SHAPES_ARENA_BYTES];
    shapes_instance instance;
    int error = shapes_init(&instance, weights, arena, sizeof arena);
    if (!error) error = shapes_run(&instance, (const void *[]){image}, (void *[]){probabilities});
    return error ? shapes_error_message(error) : NULL;
}
