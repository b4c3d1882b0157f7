/* What the C test programs share. */
#define _POSIX_C_SOURCE 200112L

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Exactly this many bytes, so that a sanitizer sees any access past them. */
static inline void *allocate(size_t bytes) {
    void *block = NULL;
    assert(posix_memalign(&block, 64, bytes) == 0);
    return block;
}

static inline void *read_file(const char *path, size_t bytes) {
    void *block = allocate(bytes);
    FILE *file = fopen(path, "rb");
    assert(file && fread(block, 1, bytes, file) == bytes && fgetc(file) == EOF);
    fclose(file);
    return block;
}
