/* classify LIBRARY WEIGHTS INPUT: runs any folder's library on one sample of raw floats, and prints its first output.
 * It finds the functions by name, as Go, C# or Java would, and so is built once for all models.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(_WIN32)
#include <windows.h>
#define open_library(path) LoadLibraryA(path)
#define find(library, name) (void (*)(void)) GetProcAddress(library, name)
#else
#include <dlfcn.h>
#define open_library(path) dlopen(path, RTLD_NOW)
#define find(library, name) dlsym(library, name)
#endif

#include "tosac_net.h"

#define call(function, ...) ((__typeof__(&function))find(library, #function))(__VA_ARGS__)

enum { MOST_AXES = 16, MOST_BYTES = 1 << 24, THREADS = 2 };

static void check(const char *failure) {
    if (!failure) return;
    fprintf(stderr, "error: %s\n", failure);
    exit(1);
}

int main(int count, char **arguments) {
    static char sample[MOST_BYTES];
    check(count == 4 ? NULL : "give a library, its weights.bin and an input");
    void *library = open_library(arguments[1]);
    FILE *file = fopen(arguments[3], "rb");
    check(library && file ? NULL : "cannot open the library or the input");
    const int64_t bytes = (int64_t)fread(sample, 1, sizeof sample, file);
    fclose(file);

    tosac_net *net;
    check(call(tosac_net_open, arguments[2], THREADS, &net));
    const int32_t rank = call(tosac_net_input_rank, net, 0);
    int64_t shape[MOST_AXES];
    for (int axis = 0; axis < rank; ++axis) shape[axis] = llabs(call(tosac_net_input_shape, net, 0)[axis]);
    check(call(tosac_net_set_input, net, 0, sample, bytes, shape, rank));
    check(call(tosac_net_run, net));

    const float *scores = call(tosac_net_output_data, net, 0);
    printf("%s:", call(tosac_net_output_name, net, 0));
    for (int64_t k = 0; k < call(tosac_net_output_bytes, net, 0) / (int64_t)sizeof *scores; ++k) printf(" %g", scores[k]);
    printf("\n");
    call(tosac_net_close, net);
    return 0;
}
