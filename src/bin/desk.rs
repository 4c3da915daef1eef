fn main() -> std::process::ExitCode {
    desk::cli::desk::main()
}
