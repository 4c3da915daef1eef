fn main() -> std::process::ExitCode {
    desk::cli::ta::main()
}
