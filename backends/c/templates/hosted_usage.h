/* A neural network, compiled by tosac.
 *
 *     model_instance instance;
 *     int error = model_init(&instance, weights, arena, arena_bytes);
 *     if (!error) error = model_run(&instance, inputs, outputs);
 *     if (error) puts(model_error_message(error));
 *
 * `weights` is the content of weights.bin, and `arena` is working memory. The code allocates nothing and has
 * no global state, so instances can run at once on different threads, and can share their weights.
 * Tensors are dense, row-major and little-endian. example/main.c is a whole program, and model_pool.h
 * has a ready pool of threads.
 */
