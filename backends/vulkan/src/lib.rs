//! Runs models that tosac compiled for Vulkan.
