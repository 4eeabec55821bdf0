//! The tar.gz. The same files always give the same bytes.

use std::{
    fs::{File, Metadata},
    io::{self, Read},
};

use anyhow::{Context, ensure};
use flate2::{Compression, write::GzEncoder};
use tar::{Builder, EntryType, Header, HeaderMode};

use super::walk::{Entry, Kind, cannot_read};
use crate::api::MAX_ARCHIVE_BYTES;

pub fn pack(entries: &[Entry]) -> anyhow::Result<Vec<u8>> {
    let mut archive = Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for Entry {
        name,
        kind,
        metadata,
    } in entries
    {
        let mut header = header(metadata);
        match kind {
            Kind::Folder => archive.append_data(&mut header, name.join(""), io::empty())?,
            Kind::Link(target) => archive.append_link(&mut header, name, target)?,
            Kind::File(path) => {
                // `append_file` would mark holes in the file, which TFE's unpacker refuses.
                header.set_entry_type(EntryType::Regular);
                let mut content = File::open(path)
                    .with_context(|| cannot_read(path))?
                    .take(metadata.len());
                archive
                    .append_data(&mut header, name, &mut content)
                    .with_context(|| cannot_read(path))?;
                ensure!(
                    content.limit() == 0,
                    "{} changed while it was being read",
                    path.display()
                );
            }
        }
        ensure!(
            archive.get_ref().get_ref().len() <= MAX_ARCHIVE_BYTES,
            "the archive is over {} MiB by {}; name what is not needed in .terraformignore",
            MAX_ARCHIVE_BYTES >> 20,
            name.display()
        );
    }
    Ok(archive.into_inner()?.finish()?)
}

/// With the permissions, and with no owner or time.
fn header(metadata: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(metadata, HeaderMode::Deterministic);
    #[cfg(unix)]
    header.set_mode(std::os::unix::fs::MetadataExt::mode(metadata) & 0o777);
    header
}
