fn main() -> std::process::ExitCode {
    nodehouse::main()
}
