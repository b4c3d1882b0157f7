//! Writes tosac programs as folders of C, and builds and runs those.

mod backend;
mod folder;
mod host;
mod print;

pub use backend::C;
pub use host::Model;
use tosac_cpu::Cpu;
