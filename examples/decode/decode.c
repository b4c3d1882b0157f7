/* Greedy decoding with a language model whose key and value cache lives in the instance.
 *
 *     decode WEIGHTS THREADS COUNT TOKEN...
 *
 * Prints the COUNT tokens that follow the given ones. The model takes input_ids, attention_mask and position_ids,
 * each int64 with a batch of one, and gives float32 logits.
 */
#define _POSIX_C_SOURCE 200112L

#include <stdint.h>

#include "../support.h"
#include "llm.h"
#include "llm_pool.h"

#if LLM_INPUTS != 3 || LLM_OUTPUTS != 1
#error "compile the model with --state 'present.*=past_key_values.*'"
#endif

USE_MODEL(llm, LLM)

/* Shows the model tokens[seen..length), and returns the likeliest next one. */
static int64_t predict(llm_instance *instance, const int64_t *tokens, ptrdiff_t seen, ptrdiff_t length) {
    const ptrdiff_t new_shape[] = {1, length - seen}, whole_shape[] = {1, length};
    const ptrdiff_t *const shapes[] = {new_shape, whole_shape, new_shape};
    int64_t *mask = allocate((size_t)length * sizeof *mask), *positions = allocate((size_t)length * sizeof *positions);
    for (ptrdiff_t k = 0; k < length; ++k) mask[k] = 1, positions[k] = k;
    const void *const inputs[] = {tokens + seen, mask, positions + seen};
    check_llm(instance, llm_set_shapes(instance, shapes));
    check_llm(instance, llm_run(instance, inputs, NULL));
    free(mask);
    free(positions);

    llm_tensor output;
    check_llm(instance, llm_result(instance, 0, &output));
    const ptrdiff_t vocabulary = output.shape[2];
    const float *logits = (const float *)((char *)instance->arena + output.offset) + (output.shape[1] - 1) * vocabulary;
    int64_t best = 0;
    for (ptrdiff_t k = 1; k < vocabulary; ++k) {
        if (logits[k] > logits[best]) best = k;
    }
    return best;
}

int main(int argc, char **argv) {
    if (argc < 5 || atoi(argv[3]) < 0) fail("usage: decode WEIGHTS THREADS COUNT TOKEN...");
    const ptrdiff_t prompt_length = argc - 4, full_length = prompt_length + atoi(argv[3]);
    int64_t *tokens = allocate((size_t)full_length * sizeof *tokens);
    for (ptrdiff_t k = 0; k < prompt_length; ++k) tokens[k] = atoll(argv[4 + k]);

    static llm_pool pool;
    llm_instance instance;
    start_llm(&instance, argv[1]);
    if (llm_pool_start(&pool, atoi(argv[2]))) fail("cannot start the threads");
    instance.parallel_for = llm_pool_run;
    instance.parallel_context = &pool;

    for (ptrdiff_t seen = 0, length = prompt_length; length < full_length; seen = length++) {
        tokens[length] = predict(&instance, tokens, seen, length);
        printf("%lld\n", (long long)tokens[length]);
        fflush(stdout);
    }

    llm_pool_stop(&pool);
    stop_llm(&instance);
    free(tokens);
    return 0;
}
