/* Runs the network once, on files of raw elements:
 *
 *     model_example weights.bin [DIMENSION...] [INPUT_FILE... [OUTPUT_FILE...]]
 *
 * It takes a number for each dimension that the inputs leave open. Without files, the inputs are zeros.
 */
#define _POSIX_C_SOURCE 200112L

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../model.h"

#if defined(_WIN32)
#include <malloc.h>
#define release _aligned_free
#else
#define release free
#endif

static void fail(const char *subject, const char *cause) {
    fprintf(stderr, "error: %s: %s\n", subject, cause);
    exit(1);
}

static void check(int error) {
    if (error) fail("the network", model_error_message(error));
}

static void *allocate(size_t bytes) {
    void *block = NULL;
#if defined(_WIN32)
    block = _aligned_malloc(bytes ? bytes : 1, MODEL_ALIGNMENT);
#else
    if (posix_memalign(&block, MODEL_ALIGNMENT, bytes ? bytes : 1)) block = NULL;
#endif
    if (!block) fail("memory", "there is not enough");
    return block;
}

static void *read_file(const char *path, size_t bytes) {
    void *block = allocate(bytes);
    FILE *file = fopen(path, "rb");
    if (!file) fail(path, "cannot open it");
    if (fread(block, 1, bytes, file) != bytes || fgetc(file) != EOF) fail(path, "it has the wrong size");
    fclose(file);
    return block;
}

static void write_file(const char *path, const void *block, size_t bytes) {
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(block, 1, bytes, file) != bytes || fclose(file)) fail(path, "cannot write it");
}

int main(int argc, char **argv) {
    const int file_count = argc - 2 - MODEL_INPUT_DIMS;
    if (file_count != 0 && file_count != MODEL_INPUTS && file_count != MODEL_INPUTS + MODEL_OUTPUTS) {
        fprintf(stderr, "usage: %s weights.bin, then %d dimensions, %d input files and %d output files\n", argv[0],
                MODEL_INPUT_DIMS, MODEL_INPUTS, MODEL_OUTPUTS);
        return 2;
    }
    char **files = argv + 2 + MODEL_INPUT_DIMS;

    /* Start with room for the state alone, and move to a full arena once the dimensions are known. */
    model_instance instance;
    void *weights = read_file(argv[1], MODEL_WEIGHTS_BYTES);
    void *first_arena = allocate(MODEL_STATE_BYTES);
    check(model_init(&instance, weights, first_arena, MODEL_STATE_BYTES));
    for (int k = 0; k < MODEL_INPUT_DIMS; ++k) instance.dims[k] = strtol(argv[2 + k], NULL, 10);
    size_t arena_bytes;
    check(model_arena_bytes(instance.dims, &arena_bytes));
    check(model_move_arena(&instance, allocate(arena_bytes), arena_bytes));
    release(first_arena);

    model_tensor tensor;
    const void *inputs[MODEL_INPUTS + 1] = {NULL};
    void *outputs[MODEL_OUTPUTS + 1] = {NULL};
    for (int k = 0; k < MODEL_INPUTS; ++k) {
        check(model_input(instance.dims, k, &tensor));
        inputs[k] = file_count ? read_file(files[k], tensor.bytes) : memset(allocate(tensor.bytes), 0, tensor.bytes);
    }
    for (int k = 0; k < MODEL_OUTPUTS; ++k) {
        check(model_output(instance.dims, k, &tensor));
        outputs[k] = allocate(tensor.bytes);
    }

    check(model_run(&instance, inputs, outputs));

    for (int k = 0; k < MODEL_OUTPUTS; ++k) {
        check(model_output(instance.last_dims, k, &tensor));
        size_t bytes = tensor.element_bytes;
        printf("%s: [", tensor.name);
        for (int axis = 0; axis < tensor.rank; ++axis) {
            printf(axis ? ", %ld" : "%ld", (long)tensor.shape[axis]);
            bytes *= (size_t)tensor.shape[axis];
        }
        printf("]\n");
        if (file_count > MODEL_INPUTS) write_file(files[MODEL_INPUTS + k], outputs[k], bytes);
        release(outputs[k]);
    }
    for (int k = 0; k < MODEL_INPUTS; ++k) release((void *)inputs[k]);
    release(instance.arena);
    release(weights);
    return 0;
}
