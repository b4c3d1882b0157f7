// Two models in one C++ program, with one pool between them.
#include <cassert>
#include <cmath>
#include <fstream>

#include "cache.h"
#include "cache_pool.h"
#include "shapes.h"

alignas(SHAPES_ALIGNMENT) static char shapes_weights[SHAPES_WEIGHTS_BYTES], shapes_arena[SHAPES_ARENA_BYTES];
alignas(CACHE_ALIGNMENT) static char cache_weights[CACHE_WEIGHTS_BYTES + 1], cache_arena[CACHE_ARENA_BYTES];
static cache_pool pool;

int main(int argc, char **argv) {
    assert(argc == 3);
    assert(std::ifstream(argv[1], std::ios::binary).read(shapes_weights, SHAPES_WEIGHTS_BYTES));
    assert(std::ifstream(argv[2], std::ios::binary).read(cache_weights, CACHE_WEIGHTS_BYTES));
    shapes_instance shapes;
    cache_instance cache;
    assert(shapes_init(&shapes, shapes_weights, shapes_arena, sizeof shapes_arena) == SHAPES_OK);
    assert(cache_init(&cache, cache_weights, cache_arena, sizeof cache_arena) == CACHE_OK);
    assert(cache_pool_start(&pool, 2) == 0);
    shapes.parallel_for = cache.parallel_for = cache_pool_run;
    shapes.parallel_context = cache.parallel_context = &pool;

    // The second model adds up the four probabilities that the first one gives.
    float image[16 * 16] = {}, probabilities[4], ones[] = {1, 1}, total[2];
    const void *images[] = {image}, *rows[] = {probabilities, ones};
    void *classes[] = {probabilities}, *totals[] = {total};
    cache.dims[CACHE_DIM_NEW] = 2;
    assert(shapes_run(&shapes, images, classes) == SHAPES_OK && cache_run(&cache, rows, totals) == CACHE_OK);
    assert(std::fabs(total[0] + total[1] - 1) < 1e-5);
    cache_pool_stop(&pool);
}
