// Builds one compute shader on the first Vulkan device, and prints what the driver says of it: a line for each
// statistic, then each of its listings under "== NAME".
//
//     pipeline SHADER.spv SUBGROUP_SIZE    (0 leaves that size to the driver)

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <vulkan/vulkan.h>

#define CHECK(call) \
    if ((call) != VK_SUCCESS) exit((fprintf(stderr, "error: %s failed\n", #call), 1))
#define EXTENSION(name) ((PFN_##name)vkGetDeviceProcAddr(device, #name))

enum { MOST_WORDS = 1 << 22, MOST_ITEMS = 1024, GUARANTEED_PUSH_BYTES = 128 };
// From the SPIR-V specification.
enum { HEADER_WORDS = 5, OP_VARIABLE = 59, OP_DECORATE = 71, BINDING = 33, UNIFORM = 2, PUSH_CONSTANT = 9 };

static uint32_t words[MOST_WORDS], binding_of[MOST_WORDS];
static VkDevice device;

// No feature is turned on, since Mesa's compilers go by what the device has.
static void open_device(void) {
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo instance_info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    VkInstance instance;
    CHECK(vkCreateInstance(&instance_info, NULL, &instance));
    VkPhysicalDevice physical;
    CHECK(vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &physical));
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR, NULL, VK_TRUE};
    VkDeviceQueueCreateInfo queue = {
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &(float){1}};
    const char *extension = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
    VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &statistics, .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue, .enabledExtensionCount = 1,
                               .ppEnabledExtensionNames = &extension};
    CHECK(vkCreateDevice(physical, &info, NULL, &device));
}

// One set, with the buffers that the shader declares.
static VkPipelineLayout layout_of_shader(size_t length) {
    static VkDescriptorSetLayoutBinding bindings[MOST_ITEMS];
    VkDescriptorSetLayoutCreateInfo set_info = {
        VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .pBindings = bindings};
    VkDescriptorSetLayout set;
    VkPushConstantRange pushed = {VK_SHADER_STAGE_COMPUTE_BIT, 0, GUARANTEED_PUSH_BYTES};
    VkPipelineLayoutCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1,
                                       .pSetLayouts = &set, .pPushConstantRanges = &pushed};
    for (uint32_t *at = words + HEADER_WORDS; at < words + length; at += *at >> 16) {
        uint16_t operation = *at;
        // One is added, so that 0 stands for no binding.
        if (operation == OP_DECORATE && at[2] == BINDING) binding_of[at[1]] = at[3] + 1;
        if (operation == OP_VARIABLE && at[3] == PUSH_CONSTANT) info.pushConstantRangeCount = 1;
        if (operation == OP_VARIABLE && binding_of[at[2]]) {
            VkDescriptorType type =
                at[3] == UNIFORM ? VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER : VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
            uint32_t binding = binding_of[at[2]] - 1;
            bindings[binding] = (VkDescriptorSetLayoutBinding){binding, type, 1, VK_SHADER_STAGE_COMPUTE_BIT};
            if (binding >= set_info.bindingCount) set_info.bindingCount = binding + 1;
        }
    }
    for (uint32_t binding = 0; binding < set_info.bindingCount; binding++) bindings[binding].binding = binding;
    CHECK(vkCreateDescriptorSetLayout(device, &set_info, NULL, &set));
    VkPipelineLayout layout;
    CHECK(vkCreatePipelineLayout(device, &info, NULL, &layout));
    return layout;
}

static VkPipeline build(size_t length, uint32_t subgroup_size) {
    VkShaderModuleCreateInfo code = {
        VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = 4 * length, .pCode = words};
    VkPipelineShaderStageCreateInfo stage = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main"};
    CHECK(vkCreateShaderModule(device, &code, NULL, &stage.module));
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, NULL, subgroup_size};
    if (subgroup_size) {
        stage.pNext = &subgroups;
        stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    }
    VkPipelineCreateFlags capture =
        VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR | VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
    VkComputePipelineCreateInfo info = {VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO, .flags = capture,
                                        .stage = stage, .layout = layout_of_shader(length)};
    VkPipeline pipeline;
    CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline));
    return pipeline;
}

static void print_statistics(const VkPipelineExecutableInfoKHR *shader) {
    static VkPipelineExecutableStatisticKHR all[MOST_ITEMS];
    uint32_t count = MOST_ITEMS;
    for (uint32_t k = 0; k < count; k++) all[k].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    CHECK(EXTENSION(vkGetPipelineExecutableStatisticsKHR)(device, shader, &count, all));
    for (uint32_t k = 0; k < count; k++) {
        if (all[k].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR ||
            all[k].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR)
            printf("%s: %lld\n", all[k].name, (long long)all[k].value.i64);
    }
}

static void print_listings(const VkPipelineExecutableInfoKHR *shader) {
    static VkPipelineExecutableInternalRepresentationKHR all[MOST_ITEMS];
    uint32_t count = MOST_ITEMS;
    for (uint32_t k = 0; k < count; k++)
        all[k].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR;
    CHECK(EXTENSION(vkGetPipelineExecutableInternalRepresentationsKHR)(device, shader, &count, all));
    for (uint32_t k = 0; k < count; k++) all[k].pData = calloc(all[k].dataSize + 1, 1);
    CHECK(EXTENSION(vkGetPipelineExecutableInternalRepresentationsKHR)(device, shader, &count, all));
    for (uint32_t k = 0; k < count; k++) printf("== %s\n%s\n", all[k].name, (char *)all[k].pData);
}

int main(int count, char **arguments) {
    FILE *file = count == 3 ? fopen(arguments[1], "rb") : NULL;
    if (!file) return fputs("usage: pipeline SHADER.spv SUBGROUP_SIZE\n", stderr), 2;
    size_t length = fread(words, 4, MOST_WORDS, file);
    open_device();
    VkPipelineExecutableInfoKHR shader = {
        VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, .pipeline = build(length, atoi(arguments[2]))};
    print_statistics(&shader);
    print_listings(&shader);
}
