//! Tests of the whole compiler, in one binary so that they are linked once.

#[allow(dead_code)]
mod support;
mod vulkan;
