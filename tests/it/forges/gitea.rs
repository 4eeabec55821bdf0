//! End to end, against a real Gitea on loopback.

use std::{fs, process::Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Client, Method};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::*;
use crate::support::postgres::free_port;

struct Gitea {
    url: String,
    http: Client,
    home: TempDir,
    server: Option<Child>,
}

impl Gitea {
    async fn start() -> Self {
        let (home, port) = (TempDir::new().unwrap(), free_port());
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = {}\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\n\
             DISABLE_SSH = true\nOFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n\
             [cron.update_checker]\nENABLED = false\n[log]\nLEVEL = Error\n",
            rustix::process::geteuid().is_root()
        );
        fs::write(home.path().join("app.ini"), settings).unwrap();
        let http = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        let mut gitea = Self {
            url: format!("http://127.0.0.1:{port}"),
            http,
            home,
            server: None,
        };
        gitea.administer("migrate").await;
        gitea.server = Some(gitea.command("web").stdout(Stdio::null()).spawn().unwrap());
        eventually("Gitea", async || {
            gitea
                .http
                .get(format!("{}/api/healthz", gitea.url))
                .send()
                .await
                .is_ok()
        })
        .await;
        gitea
    }

    fn command(&self, line: &str) -> Command {
        let (mut command, home) = (Command::new("gitea"), self.home.path());
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", home)
            .kill_on_drop(true);
        command
            .arg("--work-path")
            .arg(home)
            .arg("--config")
            .arg(home.join("app.ini"))
            .args(line.split(' '));
        command
    }

    async fn administer(&self, line: &str) -> String {
        let output = self
            .command(line)
            .output()
            .await
            .expect("gitea must be on the PATH");
        assert!(output.status.success(), "{output:?}");
        // Its log comes first.
        let text = String::from_utf8(output.stdout).unwrap();
        text.lines().last().unwrap_or_default().to_owned()
    }

    /// Returns a token with these scopes.
    async fn add_user(&self, name: &str, scopes: &str) -> String {
        self.administer(&format!("admin user create --username {name} --email {name}@example.com --random-password --must-change-password=false")).await;
        self.administer(&format!(
            "admin user generate-access-token --username {name} --scopes {scopes} --raw"
        ))
        .await
    }

    async fn try_call(&self, token: &str, method: Method, path: &str, body: Value) -> Reply {
        let request = self
            .http
            .request(method, format!("{}/api/v1{path}", self.url))
            .bearer_auth(token);
        Reply::to(if body.is_null() {
            request
        } else {
            request.json(&body)
        })
        .await
    }

    async fn call(&self, token: &str, method: Method, path: &str, body: Value) -> Value {
        let reply = self.try_call(token, method, path, body).await;
        assert!(
            reply.status < 300,
            "{path}: {} {}",
            reply.status,
            reply.text
        );
        reply.json
    }
}

#[tokio::test]
#[ignore = "needs gitea"]
async fn a_pull_request_in_gitea_has_one_comment_from_its_first_plan_to_its_apply() {
    let gitea = Gitea::start().await;
    let owner = gitea.add_user("acme", "all").await;
    let bot = gitea
        .add_user("runbell-bot", "read:user,write:issue,write:repository")
        .await;
    let bystander = gitea.add_user("dev-1", "all").await;
    let call = async |method, path: &str, body| {
        gitea
            .call(&owner, method, &format!("/repos/acme/infra{path}"), body)
            .await
    };
    let get = async |path: &str| call(Method::GET, path, Value::Null).await;
    let new =
        json!({"name": "infra", "private": true, "auto_init": true, "default_branch": "main"});
    gitea.call(&owner, Method::POST, "/user/repos", new).await;
    for name in ["runbell-bot", "dev-1"] {
        call(
            Method::PUT,
            &format!("/collaborators/{name}"),
            json!({"permission": "write"}),
        )
        .await;
    }
    gitea
        .call(
            &bystander,
            Method::DELETE,
            "/repos/acme/infra/subscription",
            Value::Null,
        )
        .await;
    call(
        Method::POST,
        "/branches",
        json!({"new_branch_name": "change"}),
    )
    .await;
    let commit = async |file: &str| {
        let body = json!({"branch": "change", "content": BASE64_STANDARD.encode(file)});
        call(Method::POST, &format!("/contents/{file}"), body).await["commit"]["sha"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let first = commit("main.tf").await;
    call(
        Method::POST,
        "/pulls",
        json!({"title": "Replace the database", "head": "change", "base": "main"}),
    )
    .await;

    let entry = format!(
        "kind = 'gitea', api_url = '{}', token = '{bot}', repositories = 'acme/*'",
        gitea.url
    );
    let (rig, repository) = (
        Rig::with_vcs(&entry, &[]).await,
        format!("{}/acme/infra", gitea.url),
    );
    let until_status = async |sha: &str, state: &str, words: &str| {
        eventually(words, async || {
            let all = get(&format!("/commits/{sha}/status")).await;
            all["state"] == state
                && all["total_count"] == 1
                && all["statuses"][0]["description"]
                    .as_str()
                    .unwrap()
                    .contains(words)
        })
        .await;
        let comments = get("/issues/1/comments").await;
        assert_eq!(comments.as_array().unwrap().len(), 1);
        (
            comments[0]["id"].clone(),
            comments[0]["body"].as_str().unwrap().to_owned(),
        )
    };

    let hostile = "``` @dev-1 | #1 <img src=x> [a](http://a.test) </details>";
    let address = format!("aws_db_instance.main[\"{hostile}\"]");
    rig.push(
        &repository,
        DB,
        of_commit(&first, Some(1)).changing([(address, Effect::Replace)]),
    );
    let error = format!("Quota\n```\n@dev-1\n/close\n{hostile}");
    rig.push(
        &repository,
        WEB,
        RunSpec {
            failure: Some(Failure::Plan),
            error,
            ..of_commit(&first, Some(1))
        },
    );
    let (id, body) = until_status(&first, "failure", "Failed in 1 of 2").await;
    let render = json!({"Text": body, "Mode": "comment", "Context": "acme/infra"});
    let html = gitea
        .try_call(&owner, Method::POST, "/markdown", render)
        .await
        .text;
    let count = |text| html.matches(text).count();
    assert_eq!(
        [
            count("<tr>"),
            count("<pre"),
            count("<a "),
            count("<img"),
            count("&lt;img")
        ],
        [3, 2, 2, 0, 2],
        "{html}"
    );

    let second = commit("outputs.tf").await;
    eventually("the new head", async || {
        get("/pulls/1").await["head"]["sha"] == second
    })
    .await;
    rig.push(&repository, WEB, of_commit(&second, Some(1)));
    let (same, body) = until_status(&second, "success", "1 workspace").await;
    assert!(
        same == id && body.contains(&second[..7]) && !body.contains(DB),
        "{body}"
    );

    call(
        Method::DELETE,
        &format!("/issues/comments/{id}"),
        Value::Null,
    )
    .await;
    let merge = async || {
        gitea
            .try_call(
                &owner,
                Method::POST,
                "/repos/acme/infra/pulls/1/merge",
                json!({"Do": "squash"}),
            )
            .await
    };
    eventually("the merge", async || merge().await.status == 200).await;
    let merged = get("/pulls/1").await["merge_commit_sha"]
        .as_str()
        .unwrap()
        .to_owned();
    let run = rig.push(&repository, WEB, of_commit(&merged, None));
    assert!(
        until_status(&merged, "pending", "Waiting for a person")
            .await
            .1
            .contains("needs confirmation")
    );
    rig.sim.confirm(run).unwrap();
    assert!(
        until_status(&merged, "success", "1 to add")
            .await
            .1
            .contains("✅ applied")
    );

    // A real mention, in a later issue, shows that Gitea has worked through its queue.
    call(
        Method::POST,
        "/issues",
        json!({"title": "Control", "body": "@dev-1"}),
    )
    .await;
    let notifications = async || {
        gitea
            .call(&bystander, Method::GET, "/notifications", Value::Null)
            .await
    };
    eventually("the mention", async || {
        notifications().await.to_string().contains("Control")
    })
    .await;
    assert_eq!(notifications().await.as_array().unwrap().len(), 1);
    assert_eq!(rig.sink("vcs-gitea").await["last_failure"], Value::Null);
}
