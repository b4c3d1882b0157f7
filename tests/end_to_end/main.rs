//! Tests of the whole compiler, in one binary so that they are linked once.

mod vulkan;
