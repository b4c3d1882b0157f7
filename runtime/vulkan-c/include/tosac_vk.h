/* Runs a folder that tosac compiled for Vulkan, without the compiler. Link with libtosac_vk.
 *
 * A function that returns bool returns false if it failed, and tosac_vk_error() then says why. One thread at a time
 * may use a model. To use the application's device, include <vulkan/vulkan.h> before this file. */
#ifndef TOSAC_VK_H
#define TOSAC_VK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tosac_vk_model tosac_vk_model;

/* An extent that is not fixed. */
#define TOSAC_VK_OPEN SIZE_MAX

/* An input or an output, as the model declares it. */
typedef struct {
  const char *name;
  const char *dtype; /* As in manifest.json, such as "f32". */
  size_t element_bytes;
  size_t rank;
  const size_t *shape;
} tosac_vk_port;

/* Dense and row-major, with its port's type. The data need not be aligned. */
typedef struct {
  const void *data;
  size_t bytes;
  size_t rank;
  const size_t *shape;
} tosac_vk_tensor;

/* The cause of this thread's last failure. It lasts until the next one. */
const char *tosac_vk_error(void);

/* Loads a folder on a device of its own. `device` is a number from `tosac devices`, or part of a name; with NULL, a
 * discrete GPU is preferred. Pipelines are kept under the folder `cache`; with NULL, nothing is written. */
bool tosac_vk_load(const char *folder, const char *device, const char *cache, tosac_vk_model **model);

/* Takes NULL too. */
void tosac_vk_free(tosac_vk_model *model);

/* These three results last as long as the model. */
const char *tosac_vk_device_name(const tosac_vk_model *model);
const tosac_vk_port *tosac_vk_inputs(const tosac_vk_model *model, size_t *count);
const tosac_vk_port *tosac_vk_outputs(const tosac_vk_model *model, size_t *count);

/* Makes one call, on host memory, and waits for it. It fills in `outputs`, which then point into the model until
 * its next call. So copy an output that is to be the next call's input. */
bool tosac_vk_run(tosac_vk_model *model, const tosac_vk_tensor *inputs, size_t input_count, tosac_vk_tensor *outputs,
                  size_t output_count);

/* Gives the state its initial value. */
bool tosac_vk_reset(tosac_vk_model *model);

/* Starts the sequence of random numbers anew from this seed, which a reset keeps. Like a reset, it submits. */
bool tosac_vk_set_seed(tosac_vk_model *model, uint64_t seed);

/* Whether the host must read a value, or change a size in a loop, between dispatches. Such a model
 * can be run, but not recorded. */
bool tosac_vk_needs_host(const tosac_vk_model *model);

#ifdef VK_VERSION_1_1

/* What a device must be made with, to run the best variant of a folder that it supports. */
typedef struct {
  uint32_t extension_count;
  const char *const *extensions;
  /* For an application that fills in feature structures itself: their fields' names. */
  uint32_t feature_count;
  const char *const *feature_names;
  /* For one that does not: the same, as the pNext of a VkDeviceCreateInfo. */
  const VkPhysicalDeviceFeatures2 *features;
} tosac_vk_requirements;

/* Fails if the physical device can run no variant. */
bool tosac_vk_get_requirements(const char *folder, PFN_vkGetInstanceProcAddr get_instance_proc_addr,
                               VkInstance instance, VkPhysicalDevice physical_device,
                               tosac_vk_requirements **requirements);
void tosac_vk_free_requirements(tosac_vk_requirements *requirements);

/* The application's handles, which must outlive the model and its calls. */
typedef struct {
  PFN_vkGetInstanceProcAddr get_instance_proc_addr;
  VkInstance instance; /* Made for Vulkan 1.1 or later. */
  VkPhysicalDevice physical_device;
  VkDevice device;
  /* Shows which features and extensions are on; with NULL, the model uses none. It is read only while loading. */
  const VkDeviceCreateInfo *made_with;
  /* Loading, tosac_vk_run and tosac_vk_reset submit to it and wait. No other thread may use it meanwhile. */
  VkQueue queue;
  uint32_t queue_family;
} tosac_vk_device;

bool tosac_vk_load_on(const char *folder, const tosac_vk_device *device, const char *cache, tosac_vk_model **model);

/* A model's commands for inputs of certain shapes. It must outlive each command buffer that it is recorded into. */
typedef struct tosac_vk_call tosac_vk_call;

/* Reads only the inputs' ranks and shapes, and fills in all of `outputs` but their data. The call can be recorded
 * any number of times, unless the model has a state that grows: then it serves for the next call only. */
bool tosac_vk_prepare(tosac_vk_model *model, const tosac_vk_tensor *inputs, size_t input_count,
                      tosac_vk_tensor *outputs, size_t output_count, tosac_vk_call **call);
void tosac_vk_free_call(tosac_vk_call *call);

/* An input's buffer needs TRANSFER_SRC usage, and an output's TRANSFER_DST. The offset needs no alignment. */
typedef struct {
  VkBuffer buffer;
  VkDeviceSize offset;
  VkDeviceSize bytes; /* The room from `offset` on: the tensor's size, or more. */
} tosac_vk_range;

/* Records one call, outside a render pass, with barriers before and after it. It changes the bound compute pipeline
 * and descriptor sets. A model's calls share its memory, so they run on one queue, in the order of recording. */
bool tosac_vk_record(tosac_vk_model *model, const tosac_vk_call *call, VkCommandBuffer commands,
                     const tosac_vk_range *inputs, size_t input_count, const tosac_vk_range *outputs,
                     size_t output_count);

/* Once the command buffer has run: fails if a shader found a fault, such as an index that is out of range. */
bool tosac_vk_check(const tosac_vk_call *call);

#endif

#ifdef __cplusplus
}
#endif

#endif
