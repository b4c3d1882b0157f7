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

static void check(const model_instance *instance, int error) {
    if (error) fail("the network", model_explain(instance, error));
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

/* The network calls this when it needs more memory. With room to spare, it seldom does. */
static void grow_arena(void *context, model_instance *instance, size_t bytes) {
    void *old = instance->arena;
    const size_t roomy = instance->arena_bytes + instance->arena_bytes / 2;
    (void)context;
    if (bytes < roomy) bytes = roomy;
    check(instance, model_move_arena(instance, allocate(bytes), bytes));
    release(old);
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

    /* Start with room for the state alone, and let the call ask for the rest. */
    model_instance instance;
    void *weights = read_file(argv[1], MODEL_WEIGHTS_BYTES);
    check(&instance, model_init(&instance, weights, allocate(MODEL_STATE_BYTES), MODEL_STATE_BYTES));
    instance.grow_arena = grow_arena;
    for (int k = 0; k < MODEL_INPUT_DIMS; ++k) instance.dims[k] = strtol(argv[2 + k], NULL, 10);

    model_tensor tensor;
    const void *inputs[MODEL_INPUTS + 1] = {NULL};
    for (int k = 0; k < MODEL_INPUTS; ++k) {
        check(&instance, model_input(instance.dims, k, &tensor));
        inputs[k] = file_count ? read_file(files[k], tensor.bytes) : memset(allocate(tensor.bytes), 0, tensor.bytes);
    }

    /* The outputs stay in the arena, since their sizes may depend on the data. */
    check(&instance, model_run(&instance, inputs, NULL));

    for (int k = 0; k < MODEL_OUTPUTS; ++k) {
        check(&instance, model_result(&instance, k, &tensor));
        printf("%s: [", tensor.name);
        for (int axis = 0; axis < tensor.rank; ++axis) printf(axis ? ", %ld" : "%ld", (long)tensor.shape[axis]);
        printf("]\n");
        const char *output = (const char *)instance.arena + tensor.offset;
        if (file_count > MODEL_INPUTS) write_file(files[MODEL_INPUTS + k], output, tensor.bytes);
    }
    for (int k = 0; k < MODEL_INPUTS; ++k) release((void *)inputs[k]);
    release(instance.arena);
    release(weights);
    return 0;
}
