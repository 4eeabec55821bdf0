//! What `--dir` uploads.

mod differential;
mod folders;
mod workspaces;

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use runbell::sim::RunSpec;

use crate::support::*;

#[derive(Debug, Clone, PartialEq)]
enum Item {
    File { mode: u32, content: Vec<u8> },
    Folder { mode: u32 },
    Link(PathBuf),
}

/// By name. A folder's ends in a slash.
type Contents = BTreeMap<String, Item>;

fn unpack(archive: &[u8]) -> Contents {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(archive));
    let entries = archive.entries().unwrap().map(Result::unwrap);
    Contents::from_iter(entries.map(|mut entry| {
        let (mode, mut content) = (entry.header().mode().unwrap(), Vec::new());
        entry.read_to_end(&mut content).unwrap();
        let item = match entry.header().entry_type() {
            tar::EntryType::Regular => Item::File { mode, content },
            tar::EntryType::Directory => Item::Folder { mode },
            tar::EntryType::Symlink => Item::Link(entry.link_name().unwrap().unwrap().into()),
            other => panic!("TFE does not unpack {other:?}"),
        };
        (String::from_utf8(entry.path_bytes().into()).unwrap(), item)
    }))
}

/// Each is `file`, `folder/` or `link -> target`. A file holds its own name.
fn create(root: &Path, entries: &[impl AsRef<str>]) {
    for entry in entries.iter().map(AsRef::as_ref) {
        let (name, target) = entry.split_once(" -> ").unwrap_or((entry, ""));
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match target {
            "" if name.ends_with('/') => fs::create_dir_all(path),
            "" => fs::write(path, name),
            _ => symlink(target, path),
        }
        .unwrap();
    }
}

fn last_archive(rig: &Rig) -> Vec<u8> {
    rig.sim.versions_in(WEB).pop().unwrap().archive.unwrap()
}

async fn upload(rig: &Rig, folder: &Path) -> Finished {
    rig.command(&["plan", WEB, "--no-wait", "--dir", folder.to_str().unwrap()])
        .await
}

async fn uploaded(rig: &Rig, folder: &Path) -> Contents {
    let done = upload(rig, folder).await;
    assert_eq!(done.code, Some(0), "{done:?}");
    unpack(&last_archive(rig))
}

async fn start() -> Rig {
    Rig::scripted(RunSpec::default()).await
}
