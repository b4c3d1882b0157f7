//! Writes tosac programs as folders of C.

mod backend;
mod folder;
mod print;

pub use backend::C;
use tosac_cpu::Cpu;
