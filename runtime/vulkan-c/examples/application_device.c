/* Records a classifier into an application's command buffer, on the application's device and buffers. */
#include <vulkan/vulkan.h>

#include "common.h"

#define VK(call) require((call) == VK_SUCCESS, #call)

/* Makes a device with what the folder needs, and loads the model on it. */
static tosac_vk_model *load(const char *folder, tosac_vk_device *gpu) {
  VkApplicationInfo version = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_1};
  VkInstanceCreateInfo instance = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &version};
  VK(vkCreateInstance(&instance, NULL, &gpu->instance));
  uint32_t count = 1;
  require(vkEnumeratePhysicalDevices(gpu->instance, &count, &gpu->physical_device) >= 0 && count, "no device");
  VkQueueFamilyProperties families[16];
  count = 16;
  vkGetPhysicalDeviceQueueFamilyProperties(gpu->physical_device, &count, families);
  while (!(families[gpu->queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT))
    require(++gpu->queue_family < count, "the device cannot compute");

  tosac_vk_requirements *needs;
  require(tosac_vk_get_requirements(folder, vkGetInstanceProcAddr, gpu->instance, gpu->physical_device, &needs), NULL);
  VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = gpu->queue_family,
                                   .queueCount = 1,
                                   .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo description = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                    .pNext = needs->features,
                                    .queueCreateInfoCount = 1,
                                    .pQueueCreateInfos = &queue,
                                    .enabledExtensionCount = needs->extension_count,
                                    .ppEnabledExtensionNames = needs->extensions};
  VK(vkCreateDevice(gpu->physical_device, &description, NULL, &gpu->device));
  vkGetDeviceQueue(gpu->device, gpu->queue_family, 0, &gpu->queue);

  tosac_vk_device handles = *gpu;
  handles.made_with = &description;
  tosac_vk_model *model;
  require(tosac_vk_load_on(folder, &handles, NULL, &model), NULL);
  tosac_vk_free_requirements(needs);
  return model;
}

/* A buffer that the host can see. Returns its bytes. */
static char *make_buffer(const tosac_vk_device *gpu, size_t bytes, VkBuffer *buffer, VkDeviceMemory *memory) {
  VkBufferCreateInfo description = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                    .size = bytes,
                                    .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VK(vkCreateBuffer(gpu->device, &description, NULL, buffer));
  VkMemoryRequirements needed;
  vkGetBufferMemoryRequirements(gpu->device, *buffer, &needed);
  VkPhysicalDeviceMemoryProperties offered;
  vkGetPhysicalDeviceMemoryProperties(gpu->physical_device, &offered);
  VkMemoryPropertyFlags visible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  uint32_t type = 0;
  while (!(needed.memoryTypeBits >> type & 1) || (offered.memoryTypes[type].propertyFlags & visible) != visible) type++;
  VkMemoryAllocateInfo allocation = {
      .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .allocationSize = needed.size, .memoryTypeIndex = type};
  VK(vkAllocateMemory(gpu->device, &allocation, NULL, memory));
  VK(vkBindBufferMemory(gpu->device, *buffer, *memory, 0));
  void *start;
  VK(vkMapMemory(gpu->device, *memory, 0, bytes, 0, &start));
  return start;
}

/* Records the call, where a renderer would have commands of its own before and after it, runs it, and waits. */
static void frame(const tosac_vk_device *gpu, tosac_vk_model *model, const tosac_vk_call *call, tosac_vk_range from,
                  tosac_vk_range to) {
  VkCommandPoolCreateInfo family = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = gpu->queue_family};
  VkCommandBufferAllocateInfo one = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandBufferCount = 1};
  VK(vkCreateCommandPool(gpu->device, &family, NULL, &one.commandPool));
  VkCommandBuffer commands;
  VK(vkAllocateCommandBuffers(gpu->device, &one, &commands));
  VK(vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO}));
  require(tosac_vk_record(model, call, commands, &from, 1, &to, 1), NULL);
  VK(vkEndCommandBuffer(commands));
  VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  VK(vkQueueSubmit(gpu->queue, 1, &submit, VK_NULL_HANDLE));
  VK(vkQueueWaitIdle(gpu->queue));
  require(tosac_vk_check(call), NULL);
  vkDestroyCommandPool(gpu->device, one.commandPool, NULL);
}

int main(int argc, char **argv) {
  require(argc == 3, "usage: application_device FOLDER INPUT");
  tosac_vk_device gpu = {.get_instance_proc_addr = vkGetInstanceProcAddr};
  tosac_vk_model *model = load(argv[1], &gpu);
  tosac_vk_tensor input = read_input(model, argv[2]), output;
  tosac_vk_call *call;
  require(tosac_vk_prepare(model, &input, 1, &output, 1, &call), NULL);

  VkBuffer buffer;
  VkDeviceMemory memory;
  char *bytes = make_buffer(&gpu, input.bytes + output.bytes, &buffer, &memory);
  memcpy(bytes, input.data, input.bytes);
  frame(&gpu, model, call, (tosac_vk_range){buffer, 0, input.bytes},
        (tosac_vk_range){buffer, input.bytes, output.bytes});
  print_scores(bytes + input.bytes, output.bytes);

  free((void *)input.data);
  tosac_vk_free_call(call);
  tosac_vk_free(model);
  vkDestroyBuffer(gpu.device, buffer, NULL);
  vkFreeMemory(gpu.device, memory, NULL);
  vkDestroyDevice(gpu.device, NULL);
  vkDestroyInstance(gpu.instance, NULL);
  return 0;
}
