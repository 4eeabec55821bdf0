//! The same folders, packed by the real Terraform CLI and by runbell.

use std::os::unix::fs::PermissionsExt;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use runbell::sim::WorkspaceSpec;
use tempfile::TempDir;

use super::*;

const FOLDERS: &[&str] = &[
    "a",
    "b",
    "keys",
    "v1",
    "modules",
    ".git",
    ".terraform",
    "my docs",
];
const FILES: &[&str] = &["main.txt", "a.key", "b.zip", "v2", ".env", "é.md", "x"];
const GLOBS: &[&str] = &[
    "*", "**", "*.key", "*.zip", "?", "v[0-9]", "[a-b]", "[^a].*", "ma*", ".*", "**.md",
];

struct Bench {
    rig: Rig,
    terraform: Terraform,
}

impl Bench {
    async fn start(spec: WorkspaceSpec) -> Self {
        let rig = Rig::start(&[]).await;
        rig.sim.add_workspace_with("acme", "web", spec);
        let (terraform, folder) = (
            Terraform::new("terraform", rig.sim.url(), rig.sim.token()),
            TempDir::new().unwrap(),
        );
        Terraform::write_cloud_block(folder.path(), "web");
        terraform
            .succeed(folder.path(), &["init", "-ignore-remote-version"])
            .await;
        Self { rig, terraform }
    }

    /// Terraform's, and then runbell's.
    async fn pack(&self, folder: &Path) -> [Contents; 2] {
        Terraform::write_cloud_block(folder, "web");
        let before = self.rig.sim.versions_in(WEB).len();
        let archive = self
            .rig
            .sim
            .find(|world| world.versions_in(WEB).nth(before)?.archive.clone());
        let theirs = tokio::select! {
            archive = archive => unpack(&archive),
            (_, text) = self.terraform.run(folder, &["plan"]) => panic!("no upload: {text}"),
        };
        [theirs, uploaded(&self.rig, folder).await]
    }
}

fn random_tree(rng: &mut StdRng, root: &Path, depth: usize) {
    for name in FILES {
        let path = root.join(name);
        match rng.random_range(0..12) {
            0..4 => {
                fs::write(&path, name).unwrap();
                let mode = [0o644, 0o600, 0o755].choose(rng).unwrap();
                fs::set_permissions(path, fs::Permissions::from_mode(*mode)).unwrap();
            }
            4 => symlink(["a", "nowhere", ".", "b/x"].choose(rng).unwrap(), path).unwrap(),
            5 => symlink("../".repeat(depth + 1) + "outside.txt", path).unwrap(),
            _ => {}
        }
    }
    for name in FOLDERS {
        if depth < 3 && rng.random_ratio(2, 4 + 2 * depth as u32) {
            fs::create_dir(root.join(name)).unwrap();
            if rng.random_ratio(5, 6) {
                random_tree(rng, &root.join(name), depth + 1);
            }
        }
    }
}

fn random_rules(rng: &mut StdRng) -> String {
    let ending = *["\n", "\r\n", " \n\n# note\n"].choose(rng).unwrap();
    let rules = (0..rng.random_range(1..7)).map(|_| {
        let parts = (0..rng.random_range(1..4)).map(|_| {
            *[FOLDERS, FILES, GLOBS]
                .choose(rng)
                .unwrap()
                .choose(rng)
                .unwrap()
        });
        let path = Vec::from_iter(parts).join("/");
        let [negation, anchor, slash] =
            ["!", "/", "/"].map(|it| if rng.random_ratio(1, 3) { it } else { "" });
        format!("{negation}{anchor}{path}{slash}{ending}")
    });
    String::from_iter(rules) + "!/cloud.tf"
}

/// The one difference: Terraform leaves out a folder that a rule names, and uploads what is in it.
fn without_orphans(theirs: &Contents, ours: &Contents) -> Contents {
    let is_orphan = |name: &str| {
        let mut folders = name.trim_end_matches('/').match_indices('/');
        folders.any(|(end, _)| !theirs.contains_key(&name[..=end]))
    };
    let mut rest = theirs.clone();
    rest.retain(|name, _| ours.contains_key(name) || !is_orphan(name));
    rest
}

#[track_caller]
fn assert_same(theirs: &Contents, ours: &Contents, rules: &str) {
    let only_in = |one: &Contents, other: &Contents| {
        Vec::from_iter(
            one.clone()
                .into_iter()
                .filter(|(name, item)| other.get(name) != Some(item)),
        )
    };
    assert!(
        theirs == ours,
        "{rules:?}\nTerraform: {:?}\nrunbell: {:?}",
        only_in(theirs, ours),
        only_in(ours, theirs)
    );
}

#[tokio::test]
#[ignore = "needs Terraform"]
async fn generated_folders_are_packed_as_terraform_packs_them() {
    let (bench, mut identical) = (Bench::start(WorkspaceSpec::default()).await, 0);
    let seeds = std::env::var("SEEDS").map_or(60, |it| it.parse().unwrap());
    for seed in 0..seeds {
        let (mut rng, outer) = (StdRng::seed_from_u64(seed), TempDir::new().unwrap());
        create(outer.path(), &["outside.txt", "code/"]);
        let (code, rules) = (outer.path().join("code"), random_rules(&mut rng));
        random_tree(&mut rng, &code, 0);
        fs::write(code.join(".terraformignore"), &rules).unwrap();

        let [theirs, ours] = bench.pack(&code).await;
        assert_same(&without_orphans(&theirs, &ours), &ours, &rules);
        identical += u64::from(theirs == ours);
    }
    println!("{identical} of {seeds} archives are identical");
    assert!(
        identical > seeds / 2,
        "the one difference should be the exception"
    );
}

#[tokio::test]
#[ignore = "needs Terraform"]
async fn chosen_folders_are_packed_as_terraform_packs_them() {
    let bench = Bench::start(WorkspaceSpec::default()).await;
    let long = "long-name/".repeat(30) + "file";
    // Rules, what the folder holds, and what only Terraform uploads although a rule names it.
    let more: &[(&str, &[&str], &[&str])] = &[
        ("", &["empty/", &long, "out -> ../common"], &[]),
        ("", &["a", "absolute -> ROOT/a", "around -> ../code/a"], &[]),
        ("*.pem", &["out -> ../common"], &[]),
        ("/deep/*", &["out -> ../common"], &[]),
        ("key[[:digit:]].pem", &["key1.pem", "keyx.pem"], &[]),
        ("/id.pem\n/a/", &["out -> ../common"], &[]),
        (
            "[!a]x\n[.]z\na**b\nc/**d",
            &[
                "ax", "bx", "!x", ".z", "qz", "ab", "axb", "aa/b", "c/d", "c/xd", "c/x/d",
            ],
            &[],
        ),
        ("templates", &["templates/x.tpl"], &["templates/x.tpl"]),
        ("/out/id.pem", &["out -> ../common"], &["out/id.pem"]),
        ("./x\n*.y\n!./a.y", &["x", "a.y"], &["x"]),
        (
            "a+b\nd (1)\ng{2}\n\\d",
            &["a+b", "aab", "d (1)", "d 1", "gg", "1"],
            &["a+b", "d (1)"],
        ),
    ];
    let agreed = folders::AS_TERRAFORM
        .iter()
        .map(|(rules, entries, _)| (*rules, *entries, &[][..]));
    for (rules, entries, missed) in agreed.chain(more.iter().copied()) {
        let outer = TempDir::new().unwrap();
        let code = outer.path().join("code");
        create(
            outer.path(),
            &[
                "common/id.pem",
                "common/deep/er/id.key",
                "common/a/b.txt",
                "common/link -> a/b.txt",
                "common/.git/config",
            ],
        );
        create(
            &code,
            &Vec::from_iter(
                entries
                    .iter()
                    .map(|it| it.replace("ROOT", code.to_str().unwrap())),
            ),
        );
        fs::write(code.join(".terraformignore"), rules).unwrap();
        fs::write(code.join("main.tf"), "").unwrap();
        let [mut theirs, ours] = bench.pack(&code).await;
        assert!(
            missed.iter().all(|name| theirs.remove(*name).is_some()),
            "{rules:?}"
        );
        assert_same(&theirs, &ours, rules);
    }
}

#[tokio::test]
#[ignore = "needs Terraform"]
async fn a_working_directory_is_packed_as_terraform_packs_it() {
    let spec = WorkspaceSpec {
        working_directory: "envs/staging",
        ..WorkspaceSpec::default()
    };
    let (bench, root) = (Bench::start(spec).await, TempDir::new().unwrap());
    create(
        root.path(),
        &[
            "modules/m/a.txt",
            "envs/staging/id.pem",
            "envs/staging/b.txt",
        ],
    );
    fs::write(root.path().join(".terraformignore"), "*.pem").unwrap();
    fs::write(root.path().join("envs/staging/.terraformignore"), "*.txt").unwrap();
    let [theirs, ours] = bench.pack(&root.path().join("envs/staging")).await;
    assert_same(&theirs, &ours, "*.pem");
    assert!(ours.contains_key("modules/m/a.txt"));
}
