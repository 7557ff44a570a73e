//! The `litesmith` command.

fn main() -> std::process::ExitCode {
    litesmith_cli::main(std::env::args_os()).into()
}
