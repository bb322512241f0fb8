//! The benchmark, but for the rows of models that are fetched. Run it through `scripts/compare`.

fn main() -> std::process::ExitCode {
    quantlane_integration::compare::main(|_| Vec::new())
}
