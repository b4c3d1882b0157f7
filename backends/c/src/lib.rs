//! Schedules tosac programs for CPUs, writes them as folders of C, and builds and runs those.

mod cpu;
mod folder;
mod host;
mod limits;
pub mod print;
mod schedule;

pub use cpu::{Cpu, CpuSet};
pub use folder::{Name, Scales, memory_plan, write_folder};
pub use host::Model;
pub use limits::limits_program;
pub use schedule::{fusion_policy, schedule};
