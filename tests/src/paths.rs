//! Where the files and programs are that the suites use.

use std::path::{Path, PathBuf};

/// A file of the checkout.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// A program that was built beside the running test.
pub fn built(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(
        path.exists(),
        "{} is not built: run hack/test, or cargo build --bins --examples",
        path.display()
    );
    path
}

/// A program of the Python environment that `hack/setup` makes.
pub fn python_tool(name: &str) -> String {
    built(&format!("../hack/redfish/bin/{name}")).display().to_string()
}
