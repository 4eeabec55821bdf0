//! Packing a configuration. The same files always give the same bytes.

use std::{
    fs::{self, File},
    io,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, ensure};
use flate2::{Compression, write::GzEncoder};
use ignore::{
    WalkBuilder,
    gitignore::{Gitignore, GitignoreBuilder},
};

/// Terraform's own, which a `.terraformignore` adds to.
const DEFAULT_RULES: [&str; 3] = [".terraform/", "!**/.terraform/modules/", ".git/"];

pub struct Packed {
    pub bytes: Vec<u8>,
    pub files: usize,
}

/// A link is stored as what it points to, since that may lie outside the folder.
pub fn pack(folder: &Path) -> anyhow::Result<Packed> {
    ensure!(folder.is_dir(), "{} is not a folder", folder.display());
    let root = folder.canonicalize()?;
    let rules = Arc::new(Rules::of(&root)?);
    let mut walk = WalkBuilder::new(&root);
    walk.standard_filters(false)
        .follow_links(true)
        .sort_by_file_path(Path::cmp);
    let pruning = rules.clone();
    walk.filter_entry(move |entry| !pruning.hides_all_of(entry.path()));

    let (mut archive, mut files) = (
        tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default())),
        0,
    );
    archive.mode(tar::HeaderMode::Deterministic);
    for entry in walk.build() {
        let entry = match entry {
            Err(ignore::Error::WithPath { path, .. }) if rules.ignores(&path) => continue,
            entry => entry?,
        };
        let path = entry.path();
        if path.is_file() && !rules.ignores(path) {
            let name = path.strip_prefix(&root)?;
            let added = File::open(path).and_then(|mut file| archive.append_file(name, &mut file));
            added.with_context(|| format!("cannot read {}", path.display()))?;
            files += 1;
        }
    }
    ensure!(files > 0, "{} has no file to upload", folder.display());
    Ok(Packed {
        bytes: archive.into_inner()?.finish()?,
        files,
    })
}

/// Unlike in Git, the last rule that matches wins even inside a folder that is ignored.
struct Rules(Vec<Gitignore>);

impl Rules {
    fn of(root: &Path) -> anyhow::Result<Self> {
        let text = match fs::read_to_string(root.join(".terraformignore")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.context("cannot read .terraformignore as UTF-8 text")?,
        };
        let lines = text
            .trim_start_matches('\u{feff}')
            .split(['\r', '\n'])
            .map(str::trim);
        let rule = |line: &str| {
            // To Git, `./x` matches nothing, and the file would be uploaded unnoticed.
            let anchored = match line.split_once("./") {
                Some((negation @ ("" | "!"), rest)) => format!("{negation}/{rest}"),
                _ => line.to_owned(),
            };
            let rule = GitignoreBuilder::new(root)
                .add_line(None, &anchored)
                .and_then(|rule| rule.build());
            rule.with_context(|| format!(".terraformignore: cannot understand {line:?}"))
        };
        DEFAULT_RULES
            .into_iter()
            .chain(lines)
            .map(rule)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// The rule that ignores the path, if the last one to match does.
    fn ignoring(&self, path: &Path) -> Option<usize> {
        let verdicts = self
            .0
            .iter()
            .map(|rule| rule.matched_path_or_any_parents(path, path.is_dir()));
        let (index, last) = verdicts
            .enumerate()
            .rfind(|(_, verdict)| !verdict.is_none())?;
        last.is_ignore().then_some(index)
    }

    fn ignores(&self, path: &Path) -> bool {
        self.ignoring(path).is_some()
    }

    /// Whether no later rule can bring back anything below the path.
    fn hides_all_of(&self, path: &Path) -> bool {
        let later = |index| self.0.iter().skip(index);
        self.ignoring(path)
            .is_some_and(|index| later(index).all(|rule| rule.num_whitelists() == 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(ignore: &str, files: &[&str]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for name in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, name).unwrap();
        }
        fs::write(folder.path().join(".terraformignore"), ignore).unwrap();
        folder
    }

    fn names(packed: &Packed) -> Vec<String> {
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&packed.bytes[..]));
        let name =
            |entry: io::Result<tar::Entry<_>>| entry.unwrap().path().unwrap().display().to_string();
        archive
            .entries()
            .unwrap()
            .map(name)
            .filter(|name| name != ".terraformignore")
            .collect()
    }

    #[test]
    fn the_last_rule_wins_and_terraforms_defaults_hold() {
        let files = [
            ".git/config",
            ".terraform/modules/m/main.tf",
            ".terraform/providers/p",
            "a/.terraform/x",
            "a/id.pem",
            "docs/keep.md",
            "docs/other.md",
            "main.tf",
            "secret/x.tf",
            "top.txt",
            "a/top.txt",
        ];
        let rules = "\u{feff}# notes\r\n*.pem\r\n\r\ndocs/\r\n!docs/keep.md\r\n!*.tf\r\nsecret/\r./top.txt\r\n";
        let packed = pack(folder(rules, &files).path()).unwrap();
        assert_eq!(
            names(&packed),
            [
                ".terraform/modules/m/main.tf",
                "a/top.txt",
                "docs/keep.md",
                "main.tf"
            ]
        );
        assert_eq!(
            packed.bytes,
            pack(folder(rules, &files).path()).unwrap().bytes
        );
    }

    #[cfg(unix)]
    #[test]
    fn a_link_is_followed_and_a_broken_one_is_named_unless_ignored() {
        let (shared, folder) = (
            folder("", &["provider.tf"]),
            folder("ignored", &["main.tf"]),
        );
        let link =
            |to: &Path, name| std::os::unix::fs::symlink(to, folder.path().join(name)).unwrap();
        link(&shared.path().join("provider.tf"), "provider.tf");
        link(Path::new("nowhere"), "ignored");
        assert_eq!(
            names(&pack(folder.path()).unwrap()),
            ["main.tf", "provider.tf"]
        );
        link(Path::new("nowhere"), "broken.tf");
        assert!(format!("{:#}", pack(folder.path()).err().unwrap()).contains("broken.tf"));
    }
}
