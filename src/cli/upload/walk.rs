//! Which of a folder's files, folders and links an upload holds.

use std::{
    fs::{self, Metadata},
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, ensure};

use super::rules::{Rules, Verdict};

const MAX_ENTRIES: usize = 500_000;

pub struct Entry {
    /// In the archive.
    pub name: PathBuf,
    pub kind: Kind,
    pub metadata: Metadata,
}

pub enum Kind {
    /// With where to read it.
    File(PathBuf),
    Folder,
    /// With its target.
    Link(PathBuf),
}

/// In the order of their names, and with warnings. `root` is canonical.
pub fn entries(root: &Path) -> anyhow::Result<(Vec<Entry>, Vec<String>)> {
    let rules = Rules::of(root)?;
    let mut walk = Walk {
        root,
        warnings: rules.warnings().collect(),
        rules,
        followed: Vec::new(),
        entries: Vec::new(),
    };
    walk.visit_folder(root, Path::new(""), Verdict::default())?;
    Ok((walk.entries, walk.warnings))
}

struct Walk<'a> {
    root: &'a Path,
    rules: Rules,
    /// The folders outside the root that links have led into, on the way to here.
    followed: Vec<PathBuf>,
    entries: Vec<Entry>,
    warnings: Vec<String>,
}

impl Walk<'_> {
    fn visit_folder(&mut self, folder: &Path, name: &Path, verdict: Verdict) -> anyhow::Result<()> {
        let children =
            fs::read_dir(folder).and_then(|all| all.map(|it| Ok(it?.file_name())).collect());
        let mut children: Vec<_> = match children {
            Err(_) if !verdict.is_kept() => return Ok(()),
            children => children.with_context(|| cannot_read(folder))?,
        };
        children.sort();
        children
            .iter()
            .try_for_each(|child| self.visit(folder.join(child), name.join(child), verdict))
    }

    fn visit(&mut self, path: PathBuf, name: PathBuf, folder: Verdict) -> anyhow::Result<()> {
        let text = slashed(&name);
        let verdict = self.rules.judge(&text, folder);
        let metadata = fs::symlink_metadata(&path).with_context(|| cannot_read(&path))?;
        // In a folder that a link has led to, Terraform starts its paths afresh. Both have to pass.
        let afresh = self
            .followed
            .last()
            .and_then(|it| path.strip_prefix(it).ok())
            .map(slashed);
        let afresh = |ending: &str| {
            let judge = |it| {
                self.rules
                    .judge(&format!("{it}{ending}"), Verdict::default())
            };
            afresh.as_ref().map(judge).unwrap_or_default()
        };
        let is_kept = verdict.is_kept() && afresh("").is_kept();
        if metadata.is_dir() {
            let as_folder = [self.rules.judge(&format!("{text}/"), verdict), afresh("/")];
            let is_all_out = as_folder.iter().any(|it| self.rules.is_last_word(*it));
            if is_kept && as_folder.iter().all(|it| it.is_kept()) {
                self.add(name.clone(), Kind::Folder, metadata)?;
            }
            return if is_all_out {
                Ok(())
            } else {
                self.visit_folder(&path, &name, verdict)
            };
        }
        match metadata {
            _ if !is_kept => Ok(()),
            _ if metadata.is_symlink() => self.visit_link(path, name, metadata),
            _ if metadata.is_file() => self.add(name, Kind::File(path), metadata),
            // A socket, a pipe or a device.
            _ => Ok(()),
        }
    }

    fn visit_link(&mut self, path: PathBuf, name: PathBuf, own: Metadata) -> anyhow::Result<()> {
        let target = fs::read_link(&path).with_context(|| cannot_read(&path))?;
        if tidy(&path.with_file_name(&target)).starts_with(self.root) {
            return self.add(name, Kind::Link(target), own);
        }
        let dangling = || {
            format!(
                "{} links to {}, outside the folder, which cannot be read",
                path.display(),
                target.display()
            )
        };
        let (real, metadata) = (
            path.canonicalize().with_context(dangling)?,
            path.metadata().with_context(dangling)?,
        );
        // It may lead back inside by another route, and must not bring in what the rules leave out.
        if real
            .strip_prefix(self.root)
            .is_ok_and(|it| !self.rules.judge(&slashed(it), Verdict::default()).is_kept())
        {
            return self.add(name, Kind::Link(target), own);
        }
        if self.followed.is_empty() {
            self.warnings.push(format!(
                "{} links outside the folder, so {} is uploaded in its place",
                slashed(&name),
                real.display()
            ));
        }
        if metadata.is_file() {
            return self.add(name, Kind::File(real), metadata);
        }
        if metadata.is_dir() {
            ensure!(
                !self.followed.contains(&real),
                "{} links to a folder that leads back to it",
                path.display()
            );
            self.followed.push(real.clone());
            self.visit_folder(&real, &name, Verdict::default())?;
            self.followed.pop();
        }
        Ok(())
    }

    fn add(&mut self, name: PathBuf, kind: Kind, metadata: Metadata) -> anyhow::Result<()> {
        ensure!(
            self.entries.len() < MAX_ENTRIES,
            "it has more than {MAX_ENTRIES} files; name some in .terraformignore"
        );
        self.entries.push(Entry {
            name,
            kind,
            metadata,
        });
        Ok(())
    }
}

/// With `/` between its parts on every system.
pub fn slashed(path: &Path) -> String {
    Vec::from_iter(path.iter().map(|part| part.to_string_lossy())).join("/")
}

/// Without `.` and `..`, and with no look at the disk.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => drop(tidy.pop()),
            part => tidy.push(part),
        }
    }
    tidy
}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
