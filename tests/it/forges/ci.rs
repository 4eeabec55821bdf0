//! Runs that CI jobs start, through the scripts in `deploy/`.

use std::{fs, path::Path};

use super::*;
use crate::support::issuer::Issuer;

/// A shell that read it as code would create the file `owned`.
const HOSTILE: &str = r#"it's "$(touch owned)" `touch owned`; touch owned *"#;

struct Job {
    rig: Rig,
    forge: Forge,
    issuer: Issuer,
}

impl Job {
    async fn prepare(kind: Kind) -> Self {
        let (forge, issuer) = (Forge::start(kind).await, Issuer::start(false).await);
        let issuers = format!(
            "[{{ name = 'ci', issuer = '{}', audience = 'runbell' }}]",
            issuer.url
        );
        let grants = "[{ issuer = 'ci', claims = { repository_id = 123 }, scopes = ['read', 'operate', 'approve', 'configure'] }]";
        let rig = Rig::with_vcs(
            &forge.entry("token = 'forge-token',"),
            &[("AUTH__ISSUERS", &issuers), ("GRANTS", grants)],
        )
        .await;
        rig.script(
            WEB,
            RunSpec::default().changing([
                ("aws_instance.old", Effect::Delete),
                ("aws_instance.new", Effect::Create),
            ]),
        );
        fs::create_dir(rig.home.path().join("my code")).unwrap();
        fs::write(rig.home.path().join("my code/main.tf"), "").unwrap();
        Self { rig, forge, issuer }
    }

    async fn run(&self, shell: &str, args: &[&str], variables: &[(&str, &str)]) -> Finished {
        let path = format!(
            "{}:/usr/bin:/bin",
            Path::new(env!("CARGO_BIN_EXE_runbell"))
                .parent()
                .unwrap()
                .display()
        );
        let own = [("PATH", path.as_str()), ("RUNBELL_URL", &self.rig.url)];
        let mut all = Vec::from_iter(
            own.iter()
                .chain(variables)
                .map(|(name, value)| (name.to_string(), value.to_string())),
        );
        all.extend(self.issuer.job_variables());
        let done = Process::start_build(shell, self.rig.home.path(), args, &all)
            .finish()
            .await;
        assert!(!self.rig.home.path().join("owned").exists());
        done
    }

    async fn run_action(&self, event: Value, changes: &[(&str, &str)]) -> Finished {
        fs::write(self.rig.home.path().join("event.json"), event.to_string()).unwrap();
        let arguments = format!("  --message={HOSTILE}\r\n\n--timeout=1m\n");
        let usual = [
            ("GITHUB_SERVER_URL", self.forge.url.as_str()),
            ("GITHUB_REPOSITORY", "Acme/Infra"),
            ("GITHUB_SHA", MERGE),
            ("GITHUB_EVENT_PATH", "event.json"),
            ("GITHUB_STEP_SUMMARY", "summary.md"),
            ("INPUT_WORKSPACE", WEB),
            ("INPUT_COMMAND", "plan"),
            ("INPUT_DIRECTORY", "my code"),
            ("INPUT_AUTO_APPROVE", "true"),
            ("INPUT_ARGUMENTS", &arguments),
        ];
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/github-action/run.sh");
        self.run("/bin/bash", &[script], &[&usual, changes].concat())
            .await
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.rig.home.path().join(name)).unwrap()
    }
}

#[tokio::test]
async fn the_action_plans_a_pull_request_and_applies_its_merge_with_no_secret() {
    let job = Job::prepare(Kind::GitHub).await;
    let Job { rig, forge, issuer } = &job;
    issuer.state().job = Box::new(|| json!({"repository": "acme/infra"}));
    let done = job
        .run_action(
            json!({"pull_request": {"number": 1, "head": {"sha": HEAD}}}),
            &[],
        )
        .await;
    assert_eq!(done.code, Some(0), "{done:?}");
    assert!(rig.sim.runs_in(WEB)[0].message().contains(HOSTILE));
    forge
        .until_status(
            HEAD,
            "success: 1 workspace: 1 to add, 0 to change, 1 to destroy",
        )
        .await;
    assert!(forge.comment().contains("- delete aws_instance.old"));
    let summary = job.read("summary.md");
    assert!(
        summary.starts_with("### Terraform plan in [`acme/web`](")
            && summary.contains("\n- delete aws_instance.old\n+ create"),
        "{summary}"
    );

    forge.state().merge = Some(MERGE.into());
    assert_eq!(
        job.run_action(json!({"after": MERGE}), &[("INPUT_COMMAND", "apply")])
            .await
            .code,
        Some(0)
    );
    forge.until_comment("✅ applied").await;

    for changes in [
        [("INPUT_COMMAND", "destroy")],
        [("INPUT_WORKSPACE", "--help")],
        [("INPUT_DIRECTORY", HOSTILE)],
    ] {
        assert_eq!(
            job.run_action(json!({}), &changes).await.code,
            Some(2),
            "{changes:?}"
        );
    }
}

#[tokio::test]
async fn a_jobs_token_can_name_only_its_own_repository() {
    let job = Job::prepare(Kind::GitHub).await;
    for claims in [json!({"repository": "acme/website"}), json!({})] {
        job.issuer.state().job = Box::new(move || claims.clone());
        let done = job.run_action(json!({}), &[]).await;
        assert!(
            done.code == Some(1) && done.stdout.contains("can name only its own repository"),
            "{done:?}"
        );
    }
    assert!(job.rig.sim.runs_in(WEB).is_empty());
    let commit = json!({"repository": job.forge.repository, "sha": HEAD});
    let rollout =
        json!({"steps": [{"workspace": WEB, "configuration_version": "cv-1", "commit": commit}]});
    job.rig
        .post_as(ADMIN, "/v1/rollouts", rollout)
        .await
        .assert_problem(400, "only a single operation");
    let short = json!({"configuration_version": "cv-1", "commit": {"repository": job.forge.repository, "sha": "1111111"}});
    job.rig
        .ask_for(apply(WEB, short))
        .await
        .assert_problem(400, "the whole hash");
}

#[tokio::test]
async fn a_run_that_says_less_about_the_commit_does_not_replace_its_plan() {
    let job = Job::prepare(Kind::GitHub).await;
    let Job { rig, forge, issuer } = &job;
    issuer.state().job = Box::new(|| json!({"repository": "acme/infra"}));
    let event = json!({"pull_request": {"number": 1, "head": {"sha": HEAD}}});
    job.run_action(event.clone(), &[]).await;
    rig.script(WEB, RunSpec::default());
    for changes in [
        &[("INPUT_ARGUMENTS", "--target=aws_instance.new")][..],
        &[
            ("INPUT_COMMAND", "apply"),
            ("INPUT_ARGUMENTS", "--refresh-only"),
        ],
        &[("GITHUB_EVENT_NAME", "pull_request_target")],
    ] {
        assert_eq!(job.run_action(event.clone(), changes).await.code, Some(0));
    }
    rig.script(DB, RunSpec::default());
    job.run_action(
        event,
        &[("INPUT_WORKSPACE", DB), ("INPUT_ARGUMENTS", "--target=a.b")],
    )
    .await;
    forge
        .until_status(
            HEAD,
            "success: 2 workspaces: 2 to add, 0 to change, 1 to destroy",
        )
        .await;
    assert_eq!(forge.comment().matches("(targeted)").count(), 1);
}

#[tokio::test]
async fn the_gitlab_template_plans_the_head_of_a_merge_request() {
    let job = Job::prepare(Kind::GitLab).await;
    let template = include_str!("../../../deploy/gitlab/runbell.gitlab-ci.yml");
    let block = template
        .split_once("    - |\n")
        .unwrap()
        .1
        .split_once("  artifacts:")
        .unwrap()
        .0;
    let script = String::from_iter(block.split_inclusive('\n').map(|line| &line[6..]));
    let (token, arguments) = (
        job.issuer.token(json!({"project_path": "acme/infra"})),
        format!("--message={HOSTILE}\n--timeout=1m"),
    );
    let variables = [
        ("RUNBELL_TOKEN", token.as_str()),
        ("RUNBELL_COMMAND", "plan"),
        ("RUNBELL_WORKSPACE", WEB),
        ("RUNBELL_DIRECTORY", "my code"),
        ("RUNBELL_ARGUMENTS", &arguments),
        ("CI_PROJECT_URL", &job.forge.repository),
        ("CI_COMMIT_SHA", MERGE),
        ("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA", HEAD),
        ("CI_MERGE_REQUEST_IID", "1"),
    ];
    let done = job.run("/bin/sh", &["-ec", &script], &variables).await;
    assert_eq!(done.code, Some(0), "{done:?}");
    assert!(job.rig.sim.runs_in(WEB)[0].message().contains(HOSTILE));
    job.forge.until_comment("✅ planned").await;
    assert!(
        job.read("runbell-summary.md")
            .contains("1 to add, 0 to change, 1 to destroy")
    );
}

#[tokio::test]
async fn the_action_installs_the_releases_archive_if_it_has_its_checksum() {
    let job = Job::prepare(Kind::GitHub).await;
    let home = job.rig.home.path();
    let architecture = std::env::consts::ARCH
        .replace("x86_64", "amd64")
        .replace("aarch64", "arm64");
    let system = std::env::consts::OS.replace("macos", "darwin");
    let name = format!(
        "runbell-{}-{system}_{architecture}.tar.gz",
        env!("CARGO_PKG_VERSION")
    );
    let archive = release_archive(&format!(
        "#!/bin/sh\nexec {} \"$@\"",
        env!("CARGO_BIN_EXE_runbell")
    ));
    let release = format!("file://{}", home.display());
    let changes = [
        ("PATH", "/usr/bin:/bin"),
        ("INPUT_RELEASE_URL", &release),
        ("INPUT_DIRECTORY", ""),
        (
            "GITHUB_ACTION_PATH",
            concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/github-action"),
        ),
        ("GITHUB_PATH", "path"),
        ("RUNNER_TEMP", home.to_str().unwrap()),
    ];
    job.run_action(json!({}), &changes)
        .await
        .assert(1, &["Publish that release"]);
    fs::write(home.join(&name), &archive).unwrap();
    for (signed, code, words) in [
        (&b"other"[..], 1, "does not have its checksum"),
        (&archive, 0, "succeeded"),
    ] {
        assert!(!home.join("runbell/bin/runbell").exists());
        let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(signed));
        fs::write(
            home.join(format!("{name}.sha256")),
            format!("{digest}  {name}\n"),
        )
        .unwrap();
        job.run_action(json!({}), &changes)
            .await
            .assert(code, &[words]);
    }
    assert!(job.read("path").ends_with("/runbell/bin\n"));
}
