//! Tests of the whole compiler, in one binary so that they are linked once.

mod accuracy;
mod build_script;
mod c_folder;
mod cli;
mod computed_sizes;
mod cpu_schedules;
mod divergence;
mod errors;
mod fusion;
mod growing_memory;
mod input_files;
mod integer_schedules;
mod microcontrollers;
mod onnx;
mod open_sizes;
mod random;
mod random_numbers;
mod recorded;
mod reproducible;
mod selection;
mod support;
mod tflite;
mod tflite_quantized;
mod tosa;
mod transposes;
mod vulkan;
