/* Runs from input.bin to output.bin in an arena of exactly the stated size, for the sanitizers to watch. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

int main(void) {
    unsigned char *arena = malloc(MODEL_ARENA_BYTES);
    FILE *input = fopen("input.bin", "rb"), *output = fopen("output.bin", "wb");
    model_instance instance;
    const int failed = !arena || !input || !output || model_init(&instance, &model_weights, arena, MODEL_ARENA_BYTES) ||
                       !fread(arena + MODEL_INPUT_0_OFFSET, MODEL_INPUT_0_BYTES, 1, input) ||
                       model_run(&instance, NULL, NULL) ||
                       !fwrite(arena + MODEL_OUTPUT_0_OFFSET, MODEL_OUTPUT_0_BYTES, 1, output);
    free(arena);
    return failed;
}
