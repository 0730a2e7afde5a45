fn main() -> std::process::ExitCode {
    pgwake::main()
}
