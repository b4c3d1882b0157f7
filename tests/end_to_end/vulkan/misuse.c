/* Each mistake that the C API can notice is a failure with a cause. */
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <vulkan/vulkan.h>

#include "tosac_vk.h"

#define REFUSED(call, cause) assert(!(call) && strstr(tosac_vk_error(), cause))

int main(int argc, char **argv) {
  assert(argc == 3);
  tosac_vk_model *model = (tosac_vk_model *)argv;
  REFUSED(tosac_vk_load(NULL, NULL, NULL, &model), "the folder is NULL");
  assert(!model);
  REFUSED(tosac_vk_load(argv[2], NULL, NULL, &model), "is not a compiled folder");
  REFUSED(tosac_vk_load(argv[1], "no such make", NULL, &model), "there is no Vulkan device");
  REFUSED(tosac_vk_load_on(argv[1], &(tosac_vk_device){0}, NULL, &model), "get_instance_proc_addr is NULL");
  REFUSED(tosac_vk_reset(NULL), "the model is NULL");
  REFUSED(tosac_vk_check(NULL), "the call is NULL");
  tosac_vk_free(NULL);

  assert(tosac_vk_load(argv[1], "0", NULL, &model) && *tosac_vk_device_name(model) && !tosac_vk_needs_host(model));
  size_t count;
  const tosac_vk_port *port = tosac_vk_outputs(model, &count);
  assert(count == 1 && !strcmp(port->dtype, "f32") && port->element_bytes == 4 && port->rank == 2);
  port = tosac_vk_inputs(model, NULL);
  assert(!strcmp(port->name, "image"));

  static float pixels[16 * 16];
  tosac_vk_tensor input = {NULL, sizeof pixels, port->rank, port->shape}, output;
  REFUSED(tosac_vk_run(model, &input, 1, &output, 1), "an input's data is NULL");
  input.data = pixels;
  REFUSED(tosac_vk_run(model, &input, 1, &output, 0), "not 1 and 0");
  REFUSED(tosac_vk_run(model, &input, 1, NULL, 1), "outputs is NULL");
  input.bytes -= 4;
  REFUSED(tosac_vk_run(model, &input, 1, &output, 1), "but has 1020 bytes");
  input.bytes += 4;
  assert(tosac_vk_reset(model) && tosac_vk_run(model, &input, 1, &output, 1));
  assert(output.bytes == 4 * output.shape[0] * output.shape[1]);
  tosac_vk_free(model);
  puts("done");
  return 0;
}
