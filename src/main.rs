//! The `mango` program.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // With huge pages and its default second before it gives memory back, the server peaks a quarter higher.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 10);
    mango_layer::cli::main()
}
