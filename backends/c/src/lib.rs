//! Schedules tosac programs for CPUs and prints them as C.

mod cpu;
pub mod print;
mod schedule;

pub use cpu::Cpu;
pub use schedule::{fusion_policy, schedule};
