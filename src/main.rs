//! The `pgwake` command.

/// It also replaces `malloc` for librdkafka, which allocates seven times for a record on one thread and frees on another.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    pgwake::main()
}
