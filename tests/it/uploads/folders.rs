use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::*;

/// Rules, what the folder holds, and the files and links that are uploaded. Terraform agrees with each.
pub const AS_TERRAFORM: &[(&str, &[&str], &[&str])] = &[
    (
        "keys/*.key",
        &["envs/dev/keys/b.key", "keys/a.key", "keys/c.txt"],
        &["keys/c.txt"],
    ),
    (
        "*.zip\n!files/keep.zip",
        &["a.zip", "mods/a/files/keep.zip"],
        &["mods/a/files/keep.zip"],
    ),
    (
        "/*\n!/main.tf\n!/infra",
        &[
            "infra/a.tf",
            "infra/.terraform/providers/p/bin",
            "infra/sub/.git/config",
            "main.tf",
            "notes",
        ],
        &["infra/a.tf", "main.tf"],
    ),
    (
        "",
        &[
            ".terraform/modules/m/gone -> nowhere",
            ".terraform/providers/p",
        ],
        &[".terraform/modules/m/gone"],
    ),
    (
        "",
        &["examples/basic/module -> ../.."],
        &["examples/basic/module"],
    ),
    (
        "# notes\r\n\r\n docs/ \r\n!docs/keep.md\r\n",
        &["docs/keep.md", "a/docs/other.md"],
        &["docs/keep.md"],
    ),
    (
        "v[0-9]\n?.md\n/a/**/x\n",
        &["v1", "vx", "a.md", "ab.md", "a/x", "a/b/c/x", "b/x"],
        &["ab.md", "b/x", "vx"],
    ),
    (
        "*.{zip,tar}\n\\*.txt\n\\#x",
        &["a.zip", "b.{zip,tar}", "*.txt", "a.txt", "#x"],
        &["a.txt", "a.zip"],
    ),
];

/// Here runbell leaves out what the author meant to, and Terraform does not.
const AS_MEANT: &[(&str, &[&str], &[&str])] = &[
    (
        "templates",
        &["templates/x.tpl", "a/templates/b/y.tpl", "z.tpl"],
        &["z.tpl"],
    ),
    (
        "templates\n!keep.tpl",
        &["templates/x.tpl", "templates/keep.tpl"],
        &["templates/keep.tpl"],
    ),
    (
        "\u{feff}*.pem\r./top.txt",
        &["id.pem", "top.txt", "a/top.txt"],
        &["a/top.txt"],
    ),
    // So does Terraform's packer, in releases newer than the CLI's.
    (
        "caf\u{e9}.txt",
        &["cafe\u{301}.txt", "cafe.txt"],
        &["cafe.txt"],
    ),
];

fn folder(rules: &str, entries: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    create(folder.path(), entries);
    fs::write(folder.path().join(".terraformignore"), rules).unwrap();
    folder
}

#[tokio::test]
async fn the_rules_are_terraforms() {
    let rig = start().await;
    for (rules, entries, expected) in [AS_TERRAFORM, AS_MEANT].concat() {
        let names = uploaded(&rig, folder(rules, entries).path())
            .await
            .into_keys();
        let names =
            Vec::from_iter(names.filter(|it| !it.ends_with('/') && it != ".terraformignore"));
        assert_eq!(names, expected, "{rules:?}");
    }
}

#[tokio::test]
async fn links_empty_folders_holes_and_permissions_are_kept_and_the_bytes_repeat() {
    let (rig, outer) = (start().await, TempDir::new().unwrap());
    let entries = [
        "common/a.tf",
        "common/a.pem",
        "code/empty/",
        "code/run.sh",
        "code/in -> empty/../run.sh",
        "code/file -> ../common/a.tf",
        "code/folder -> ../common",
    ];
    create(outer.path(), &entries);
    let code = outer.path().join("code");
    fs::write(code.join(".terraformignore"), "folder/*.pem").unwrap();
    fs::set_permissions(code.join("run.sh"), fs::Permissions::from_mode(0o710)).unwrap();
    fs::File::create(code.join("sparse"))
        .unwrap()
        .set_len(1 << 20)
        .unwrap();

    let contents = uploaded(&rig, &code).await;
    assert_eq!(
        Vec::from_iter(contents.keys()),
        [
            ".terraformignore",
            "empty/",
            "file",
            "folder/a.tf",
            "in",
            "run.sh",
            "sparse"
        ]
    );
    assert_eq!(contents["in"], Item::Link("empty/../run.sh".into()));
    assert!(matches!(&contents["file"], Item::File { content, .. } if content == b"common/a.tf"));
    assert!(matches!(contents["run.sh"], Item::File { mode: 0o710, .. }));
    assert!(matches!(&contents["sparse"], Item::File { content, .. } if *content == [0; 1 << 20]));

    let first = last_archive(&rig);
    fs::File::open(code.join("run.sh"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    uploaded(&rig, &code).await;
    assert!(first == last_archive(&rig));
}

#[tokio::test]
async fn what_cannot_be_packed_is_named_before_any_upload() {
    let rig = start().await;
    let outside = folder("", &["again -> ."]);
    let looping = format!("loop -> {}", outside.path().display());
    for (rules, entry, words) in [
        (
            "",
            "broken.tf -> ../nowhere",
            "broken.tf links to ../nowhere",
        ),
        ("", &looping, "leads back"),
        ("secret[", "main.tf", "cannot understand `secret[`"),
        ("*", "main.tf", "has no file to upload"),
    ] {
        let refused = upload(&rig, folder(rules, &[entry]).path()).await;
        assert!(
            refused.code == Some(2) && refused.stderr.contains(words),
            "{refused:?}"
        );
    }
    assert_eq!(rig.posts_to(""), 0);
    uploaded(
        &rig,
        folder("broken.tf", &["broken.tf -> ../nowhere"]).path(),
    )
    .await;
}

#[tokio::test]
async fn a_dry_run_lists_the_upload_and_a_state_file_gets_a_warning() {
    let mut rig = start().await;
    let folder = folder(
        "old/",
        &["a/terraform.tfstate", "old/terraform.tfstate", "link -> a"],
    );
    let args = [
        "apply",
        WEB,
        "--dry-run",
        "--dir",
        folder.path().to_str().unwrap(),
    ];
    let listed = rig.command(&args).await;
    assert_eq!(
        Vec::from_iter(listed.stdout.lines().map(str::trim)),
        [
            "4  .terraformignore",
            "a/",
            "19  a/terraform.tfstate",
            "link -> a"
        ]
    );
    assert!(
        listed
            .stderr
            .contains("Would upload 3 files (1 KiB compressed)"),
        "{listed:?}"
    );
    let json = rig.command(&[&args[..], &["--json"]].concat()).await.json();
    assert_eq!(rig.posts_to(""), 0);

    let warned = upload(&rig, folder.path()).await.stderr;
    assert!(
        warned.contains("Warning: a/terraform.tfstate looks like a state file")
            && !warned.contains("old/")
    );
    assert_eq!(json["archive_bytes"], last_archive(&rig).len());

    rig.kill().await;
    let alone = rig.command(&args).await;
    assert!(
        alone.stdout == listed.stdout && alone.stderr.contains("no working directory"),
        "{alone:?}"
    );
}

#[tokio::test]
async fn a_link_that_leads_back_inside_brings_in_nothing_that_is_left_out() {
    let (rig, outer) = (start().await, TempDir::new().unwrap());
    create(
        outer.path(),
        &[
            "alias -> code",
            "code/id.key",
            "code/settings -> ../alias/id.key",
        ],
    );
    fs::write(outer.path().join("code/.terraformignore"), "*.key").unwrap();
    let contents = uploaded(&rig, &outer.path().join("alias")).await;
    assert!(matches!(contents["settings"], Item::Link(_)));
}

#[tokio::test]
async fn likely_mistakes_and_links_to_the_outside_get_a_warning() {
    let (rig, outside) = (start().await, folder("", &["id_rsa"]));
    let mistakes = [
        "a.tfvars # secret",
        "*.{key,pem}",
        "[!m]*.tfvars",
        r"keys\a.key",
    ];
    let link = format!("out -> {}", outside.path().display());
    let rules = mistakes.join("\n") + "\n# fine\n\\#fine\n[^m].txt";
    let warned = upload(&rig, folder(&rules, &[&link]).path()).await.stderr;
    assert!(
        mistakes.iter().all(|it| warned.contains(it)) && warned.contains("out links outside"),
        "{warned}"
    );
    assert_eq!(warned.matches("Warning").count(), 5);
}
