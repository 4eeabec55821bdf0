fn main() -> std::process::ExitCode {
    runbell::main()
}
