//! The `tosac` command.

fn main() -> std::process::ExitCode {
    tosac::commands::main(std::env::args_os()).into()
}
