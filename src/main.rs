//! The `boltzjump` command.

fn main() -> std::process::ExitCode {
    boltzjump::run_command(std::env::args_os()).into()
}
