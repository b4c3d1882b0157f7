/* What the example programs share. */
#include <stdio.h>
#include <stdlib.h>

static void fail(const char *message) {
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

/* Aligned for any folder. */
static void *allocate(size_t bytes) {
    void *block = NULL;
    if (posix_memalign(&block, 64, bytes + 1)) fail("out of memory");
    return block;
}

/* With a zero after it, so that it can be searched as text. */
static char *read_file(const char *path, size_t *length) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END) || ftell(file) < 0) {
        perror(path);
        exit(1);
    }
    *length = (size_t)ftell(file);
    char *content = allocate(*length);
    rewind(file);
    if (fread(content, 1, *length, file) != *length) fail("cannot read a file");
    fclose(file);
    content[*length] = 0;
    return content;
}

/* For a folder of this name, defines `check_NAME`, `start_NAME` and `stop_NAME`. An instance starts with room for its
 * state alone, and asks for more as it needs it. */
#define USE_MODEL(name, NAME)                                                                   \
    static void check_##name(const name##_instance *instance, int error) {                      \
        if (error) fail(name##_explain(instance, error));                                       \
    }                                                                                           \
    static void grow_##name(void *context, name##_instance *instance, size_t bytes) {           \
        void *old = instance->arena;                                                            \
        (void)context;                                                                          \
        bytes += bytes / 8;                                                                     \
        check_##name(instance, name##_move_arena(instance, allocate(bytes), bytes));            \
        free(old);                                                                              \
    }                                                                                           \
    static void start_##name(name##_instance *instance, const char *weights_file) {             \
        size_t length;                                                                          \
        void *weights = read_file(weights_file, &length), *arena = allocate(NAME##_STATE_BYTES); \
        if (length != NAME##_WEIGHTS_BYTES) fail("the weights have the wrong length");          \
        check_##name(instance, name##_init(instance, weights, arena, NAME##_STATE_BYTES));      \
        instance->grow_arena = grow_##name;                                                     \
    }                                                                                           \
    static void stop_##name(name##_instance *instance) {                                        \
        free(instance->arena);                                                                  \
        free((void *)instance->weights);                                                        \
    }
