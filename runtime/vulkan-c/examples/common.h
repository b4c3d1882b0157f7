/* What both examples do besides running the model. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tosac_vk.h"

static void require(bool is_done, const char *cause) {
  if (is_done) return;
  fprintf(stderr, "error: %s\n", cause ? cause : tosac_vk_error());
  exit(1);
}

/* Reads the model's one input, whose shape is fixed, from a file of raw bytes. The caller frees its data. */
static tosac_vk_tensor read_input(const tosac_vk_model *model, const char *path) {
  size_t count;
  const tosac_vk_port *port = tosac_vk_inputs(model, &count);
  require(count == 1, "the model must have one input");
  size_t bytes = port->element_bytes;
  for (size_t axis = 0; axis < port->rank; axis++) {
    require(port->shape[axis] != TOSAC_VK_OPEN, "compile the model with --shape");
    bytes *= port->shape[axis];
  }
  void *data = malloc(bytes);
  FILE *file = fopen(path, "rb");
  require(data && file && fread(data, 1, bytes, file) == bytes, "cannot read the input");
  fclose(file);
  return (tosac_vk_tensor){data, bytes, port->rank, port->shape};
}

static void print_scores(const void *data, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += sizeof(float)) {
    float score;
    memcpy(&score, (const char *)data + offset, sizeof score);
    printf("%.9g\n", score);
  }
}
