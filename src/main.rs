// A commit makes thousands of small allocations, and every webhook waits for it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    runbell::main()
}
