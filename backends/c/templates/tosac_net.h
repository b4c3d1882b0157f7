/* The interface of a folder's shared library. It is the same for every network, and has only pointers and numbers, so
 * another language can call it without reading a header.
 *
 * A function that can fail returns null, or else a sentence in static storage. A handle serves one thread at a time.
 */
#ifndef TOSAC_NET_INTERFACE
#define TOSAC_NET_INTERFACE

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tosac_net tosac_net;

/* Reads the folder's weights.bin, whose path is in UTF-8. `threads` counts the caller. */
const char *tosac_net_open(const char *weights_file, int32_t threads, tosac_net **net);

/* Another handle on the same weights, with a fresh state. It must be closed before `first` is. */
const char *tosac_net_share(const tosac_net *first, int32_t threads, tosac_net **net);

void tosac_net_close(tosac_net *net);

/* A type is "f32", "i64", "bool" and so on. For an index that is out of range, these give null or -1. */
int32_t tosac_net_input_count(const tosac_net *net);
const char *tosac_net_input_name(const tosac_net *net, int32_t index);
const char *tosac_net_input_type(const tosac_net *net, int32_t index);
int32_t tosac_net_input_rank(const tosac_net *net, int32_t index);
/* An open extent is -1. */
const int64_t *tosac_net_input_shape(const tosac_net *net, int32_t index);

int32_t tosac_net_output_count(const tosac_net *net);
const char *tosac_net_output_name(const tosac_net *net, int32_t index);
const char *tosac_net_output_type(const tosac_net *net, int32_t index);
int32_t tosac_net_output_rank(const tosac_net *net, int32_t index);
/* That of the last run, if it succeeded. Otherwise an open extent is -1. */
const int64_t *tosac_net_output_shape(const tosac_net *net, int32_t index);

/* Copies a dense, row-major input, which holds until it is set again. `shape` may be null if no extent is open. */
const char *tosac_net_set_input(tosac_net *net, int32_t index, const void *data, int64_t bytes, const int64_t *shape,
                                int32_t rank);

const char *tosac_net_run(tosac_net *net);

/* A result of the last run, which holds until the next. Null and -1 unless that succeeded. */
const void *tosac_net_output_data(const tosac_net *net, int32_t index);
int64_t tosac_net_output_bytes(const tosac_net *net, int32_t index);

/* Gives the state its initial value. */
void tosac_net_reset(tosac_net *net);

/* Starts the sequence of random numbers anew, if the network draws any. */
void tosac_net_set_seed(tosac_net *net, uint64_t seed);

#ifdef __cplusplus
}
#endif

#endif
