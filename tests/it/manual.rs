//! The manual says what the program does.

use std::{collections::BTreeSet, fs, io::Write, net::TcpListener, path::Path};

use regex::Regex;
use serde_json::{Value, json};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn pages() -> Vec<String> {
    let names = fs::read_dir(format!("{ROOT}/docs")).unwrap();
    let names = names.map(|it| format!("docs/{}", it.unwrap().file_name().display()));
    let others = ["README.md", "CONTRIBUTING.md"].map(str::to_owned);
    names
        .filter(|it| it.ends_with(".md"))
        .chain(others)
        .collect()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let (text, fence) = (read(page), format!("```{language}\n"));
    let starts = text.split(&fence).skip(1);
    starts
        .map(|it| it.split("```").next().unwrap().to_owned())
        .collect()
}

/// Without what differs from one time to the next.
fn general(text: &str) -> String {
    let varying =
        r"(run|op|ro)-\w{12,}|\d{4}-\d\d-\d\dT[\d:.]+Z|(<?\d+[smh] )+ago|seed \d+|:\d{4,5}\b";
    let text = Regex::new(varying).unwrap().replace_all(text, "_");
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Its commands run as written, but on free ports. Each line of output that it shows has to come.
#[tokio::test]
async fn the_tutorial_leads_to_an_approved_run() {
    let home = tempfile::tempdir().unwrap();
    let [service, tfe] = [(); 2]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|it| it.local_addr().unwrap());
    let mut variables = vec![
        ("RUNBELL_LISTEN".to_owned(), service.to_string()),
        // By name, since a static build has to resolve names by itself.
        (
            "RUNBELL_URL".to_owned(),
            format!("http://localhost:{}", service.port()),
        ),
    ];
    let session = blocks("docs/tutorial.md", "console").concat();
    let session = (session.replace("127.0.0.1:8640", &service.to_string()))
        .replace("127.0.0.1:8650", &tfe.to_string())
        .replace("runbell sim", &format!("runbell sim --listen {tfe}"));
    let (word, mut running, mut last) = (
        Regex::new(r#""([^"]*)"|(\S+)"#).unwrap(),
        Vec::new(),
        String::new(),
    );
    for step in format!("\n{session}").split("\n$ ").skip(1) {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let words = Vec::from_iter(word.captures_iter(command).map(|it| it.extract::<1>().1[0]));
        let home = home.path();
        let printed = match words.as_slice() {
            ["export", pairs @ ..] => {
                let pairs = pairs.iter().map(|it| it.split_once('=').unwrap());
                variables.extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
                continue;
            }
            ["runbell", args @ .., "&"] => {
                let process = Process::start(home, args, &variables);
                let line = match args[0] {
                    "serve" => process.until_logged("listening").await,
                    _ => process.until_printed("Simulated").await,
                };
                running.push(process);
                line
            }
            ["runbell", args @ ..] => {
                let (mut process, mut keyboard) = Process::at_terminal(home, args, &variables);
                if shown.contains("Type `yes`") {
                    process.until_asked("Type `yes`").await;
                    writeln!(keyboard, "yes").unwrap();
                }
                let finished = process.finish().await;
                finished.assert(
                    if command.contains("--until decision") {
                        5
                    } else {
                        0
                    },
                    &[],
                );
                finished.stderr + &finished.stdout
            }
            _ => panic!("teach this test to run {command}"),
        };
        last = general(&printed);
        for piece in shown.lines().flat_map(|it| it.split('…')) {
            assert!(
                last.contains(&general(piece)),
                "{command} did not print {piece:?}, but:\n{printed}"
            );
        }
    }
    assert!(
        last.contains("admin confirm ok acme/network-prod"),
        "{last}"
    );
}

/// Each with its page, and whether it is a rollout's file.
fn toml_examples() -> Vec<(String, String, bool)> {
    let of_page = |page: String| {
        blocks(&page, "toml")
            .into_iter()
            .map(move |it| (page.clone(), it))
    };
    let examples = pages().into_iter().flat_map(of_page);
    examples
        .map(|(page, text)| (page, text.clone(), text.contains("[[steps]]")))
        .collect()
}

fn secret_for(name: &str) -> String {
    let name = name.rsplit('/').next().unwrap();
    let has = |part| name.to_lowercase().contains(part);
    match () {
        () if has(".pem") || has("private") => {
            let key = aws_lc_rs::rsa::KeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
            let der = aws_lc_rs::encoding::AsDer::as_der(&key).unwrap();
            rcgen::KeyPair::try_from(der.as_ref())
                .unwrap()
                .serialize_pem()
        }
        () if has("database") => "postgres://127.0.0.1:1/runbell".into(),
        () if has("url") => "https://127.0.0.1:1/secret".into(),
        () if has("bot") => "xoxb-0123456789abcdef".into(),
        () if has("slack") && has("app") => "xapp-0123456789abcdef".into(),
        () if has("secret") => SINK_SECRET.into(),
        () => format!("{:x<32}", name.replace(['-', '_', '.'], "")),
    }
}

#[tokio::test]
async fn every_example_of_settings_or_of_a_rollout_loads() {
    let rig = Rig::start(&[]).await;
    for name in ["network", "cluster", "service-a", "service-canary", "dns"] {
        rig.sim.add_workspace("acme", name);
    }
    rig.sim.tag("acme/dns", "edge");
    let (home, secret) = (
        rig.home.path(),
        Regex::new(r#"\{ (env|file) = "([^"]+)" \}"#).unwrap(),
    );
    fs::write(
        home.join("nightly.toml"),
        "[[steps]]\nworkspace = 'acme/web'",
    )
    .unwrap();
    let variables = [
        ("RUNBELL_WEBHOOK_SECRET", SECRET),
        ("TFE_TOKEN", "token"),
        ("TFE_ADDRESS", rig.sim.url()),
    ];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let (examples, mut faults) = (toml_examples(), Vec::new());
    assert!(examples.len() > 25);
    for (page, text, is_rollout) in examples {
        let text = secret.replace_all(&text, |it: &regex::Captures| {
            format!("{:?}", secret_for(&it[2]))
        });
        fs::write(home.join("example.toml"), &*text).unwrap();
        let loaded = match is_rollout {
            true => {
                rig.command(&["rollout", "apply", "example.toml", "--dry-run"])
                    .await
            }
            false => {
                Process::start(home, &["config", "check", "example.toml"], &variables)
                    .finish()
                    .await
            }
        };
        faults.extend((loaded.code != Some(0)).then(|| format!("{page}: {}", loaded.stderr)));
    }
    assert!(faults.is_empty(), "{}", faults.concat());
}

#[test]
fn every_link_leads_somewhere() {
    let anchors = |page: &Path| {
        let text = fs::read_to_string(page).unwrap();
        let headings = text.lines().filter(|it| it.starts_with('#'));
        let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
        let anchor = |it: &str| {
            String::from_iter(
                it.trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .chars()
                    .filter(is_kept),
            )
        };
        BTreeSet::from_iter(headings.map(|it| anchor(it).replace(' ', "-")))
    };
    let (link, mut broken) = (
        Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap(),
        Vec::new(),
    );
    for page in pages() {
        let own = Path::new(ROOT).join(&page);
        for found in link.captures_iter(&read(&page)) {
            let target = match &found[1] {
                "" => own.clone(),
                path => own.parent().unwrap().join(path),
            };
            let has_anchor = || {
                found
                    .get(2)
                    .is_none_or(|it| anchors(&target).contains(it.as_str()))
            };
            broken.extend(
                (!target.exists() || !has_anchor()).then(|| format!("{page}: {}", &found[0])),
            );
        }
    }
    assert_eq!(broken, [""; 0]);
}

/// A rollout's file is its request, with an operation's options beside the rollout's own and each step's.
#[test]
fn the_committed_schema_of_a_rollout_is_the_generated_one() {
    let description = read("openapi/runbell.json").replace("#/components/schemas/", "#/$defs/");
    let all = serde_json::from_str::<Value>(&description).unwrap()["components"]["schemas"].take();
    let with_options = |name: &str| {
        let mut keys = all["OperationRequest"]["properties"]
            .as_object()
            .unwrap()
            .clone();
        keys.retain(|key, _| !["workspace", "commit"].contains(&key.as_str()));
        let parts = all[name]["allOf"]
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![all[name].clone()]);
        keys.extend(
            parts
                .iter()
                .flat_map(|it| it["properties"].as_object().cloned().unwrap_or_default()),
        );
        keys.remove("kind");
        keys.values_mut()
            .for_each(|it| _ = it.as_object_mut().unwrap().remove("default"));
        json!({"type": "object", "properties": keys, "additionalProperties": false})
    };
    let mut schema = with_options("RolloutRequest");
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = "A runbell rollout".into();
    schema["properties"]["step"] = schema["properties"]["steps"].clone();
    schema["$defs"]["StepRequest"] = with_options("StepRequest");
    let reference = Regex::new(r"#/\$defs/(\w+)").unwrap();
    while let Some(name) = (reference.captures_iter(&schema.to_string()))
        .map(|it| it[1].to_owned())
        .find(|name| schema["$defs"].get(name).is_none())
    {
        schema["$defs"][&name] = all[&name].clone();
    }
    let text = format!("{schema:#}\n");
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(format!("{ROOT}/schemas/rollout.json"), &text).unwrap();
    }
    assert!(
        read("schemas/rollout.json") == text,
        "run this test with UPDATE_GENERATED=1"
    );
}

#[tokio::test]
#[ignore = "needs Python with tests/python/requirements.txt"]
async fn a_validator_takes_every_example_and_finds_a_typing_error() {
    let home = tempfile::tempdir().unwrap();
    let is_valid = async |kind: &str, texts: &[String]| {
        let schema = Process::start(home.path(), &["config", "schema", kind], &[])
            .finish()
            .await;
        fs::write(home.path().join("schema.json"), schema.stdout).unwrap();
        let mut check = python::interpreter();
        check.current_dir(home.path()).args([
            "-m",
            "check_jsonschema",
            "--schemafile",
            "schema.json",
        ]);
        for (number, text) in texts.iter().enumerate() {
            fs::write(home.path().join(format!("{number}.toml")), text).unwrap();
            check.arg(format!("{number}.toml"));
        }
        let output = check.output().await.unwrap();
        (
            output.status.success(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    let bad_settings = [
        "lisen = 'x'",
        "[[tokens]]\nname = 'a'\ntoken = 'b'\nscopes = ['raed']",
        "retention = '90'",
    ];
    let bad_rollouts = [
        "[[steps]]\nafer = []",
        "confirm = 'yes'\n[[steps]]",
        "waves = { size = [1] }\n[[steps]]",
    ];
    for (kind, bad) in [("settings", bad_settings), ("rollout", bad_rollouts)] {
        let examples = toml_examples()
            .into_iter()
            .filter(|it| it.2 == (kind == "rollout"));
        let (passes, said) = is_valid(kind, &Vec::from_iter(examples.map(|it| it.1))).await;
        assert!(passes, "{said}");
        for text in bad {
            let (passes, said) = is_valid(kind, &[text.into()]).await;
            assert!(
                !passes && said.contains("Schema validation errors"),
                "{text}: {said}"
            );
        }
    }
}
