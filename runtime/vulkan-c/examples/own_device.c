/* Runs a classifier on a device that the model opens itself. It needs neither Vulkan's headers nor its library. */
#include "common.h"

int main(int argc, char **argv) {
  require(argc == 3, "usage: own_device FOLDER INPUT");
  tosac_vk_model *model;
  require(tosac_vk_load(argv[1], NULL, NULL, &model), NULL);

  tosac_vk_tensor input = read_input(model, argv[2]), output;
  require(tosac_vk_run(model, &input, 1, &output, 1), NULL);
  print_scores(output.data, output.bytes);

  free((void *)input.data);
  tosac_vk_free(model);
  return 0;
}
