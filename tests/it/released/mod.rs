//! The two promises to users: programs keep working, and stored data keeps opening.
//!
//! `tests/released/` holds what the released build wrote and said. Nothing there is ever edited.

mod stored_data;
mod surface;

use std::path::{Path, PathBuf};

pub fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/released")
        .join(name)
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}
