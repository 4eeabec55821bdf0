//! The source keeps to the layers in `docs/architecture.md`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    sync::LazyLock,
};

use regex::Regex;

const BELOW_RUNTIME: &str = "domain api config store tfe";

/// What a folder of `src/` may use, besides itself.
fn may_use(layer: &str) -> String {
    match layer {
        "domain" | "sim" => String::new(),
        "api" | "config" | "store" | "tfe" => "domain".into(),
        "runtime" => BELOW_RUNTIME.into(),
        "services" => format!("{BELOW_RUNTIME} runtime"),
        "sinks" => format!("{} services", may_use("services")),
        "slack" | "vcs" => format!("{} sinks", may_use("sinks")),
        "http" => format!("{} slack", may_use("sinks")),
        "app" => format!("{} sinks http sim vcs", may_use("http")),
        "client" => "api app".into(),
        "provider" => "api client".into(),
        "cli" => "api app client provider".into(),
        other => panic!("`{other}` has no place among the layers"),
    }
}

struct Source {
    /// Such as `["services", "actions", "job"]`.
    module: Vec<String>,
    /// Without comments and unit tests.
    code: String,
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut folders, mut sources) = (vec![root.clone()], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path()) {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
            if path.is_dir() {
                folders.push(path);
            } else if let Some(name) = name
                .strip_suffix(".rs")
                .filter(|it| folder != root && !it.contains("test"))
            {
                let module = name
                    .split('/')
                    .filter(|it| *it != "mod")
                    .map(Into::into)
                    .collect();
                sources.push(Source::new(module, &fs::read_to_string(&path).unwrap()));
            }
        }
    }
    sources
}

impl Source {
    fn new(module: Vec<String>, text: &str) -> Self {
        let lines = text.split("\nmod tests {").next().unwrap().lines();
        let code = Vec::from_iter(lines.filter(|it| !it.trim_start().starts_with("//"))).join("\n");
        Self { module, code }
    }

    /// Every path that starts with `crate` or `super`, from the crate's root.
    fn imports(&self) -> Vec<Vec<String>> {
        let (mut found, mut path, mut groups) = (Vec::new(), None::<Vec<String>>, Vec::new());
        static TOKENS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u)\w+|::|[!-~]").unwrap());
        let mut previous = "";
        for token in TOKENS.find_iter(&self.code).map(|it| it.as_str()) {
            let is_name = token.starts_with(char::is_alphabetic);
            match (&mut path, token) {
                (None, "crate") => path = Some(Vec::new()),
                (None, "super") => path = Some(self.module[..self.module.len() - 1].to_vec()),
                (None, _) | (Some(_), "::") => {}
                (Some(path), "super") => drop(path.pop()),
                (Some(path), "{") if previous == "::" => groups.push(path.clone()),
                (Some(path), _) if is_name && ["::", "{", ","].contains(&previous) => {
                    path.push(token.into())
                }
                (Some(_), _) => {
                    found.extend(
                        path.take()
                            .filter(|_| previous.starts_with(char::is_alphabetic)),
                    );
                    groups.truncate(groups.len().saturating_sub(usize::from(token == "}")));
                    path = groups.last().cloned();
                }
            }
            previous = token;
        }
        found
    }
}

#[test]
fn imports_are_read_however_they_are_written() {
    let text = "use crate::{a::{b, c::D as E}, f,};\nuse super::super::g::H;\nfn it() { crate::i::j(k, l) }";
    let source = Source::new(vec!["x".into(), "y".into(), "z".into()], text);
    let mut found = Vec::from_iter(source.imports().into_iter().map(|it| it.join("::")));
    found.retain(|it| it != "a");
    assert_eq!(found, ["a::b", "a::c::D", "f", "x::g::H", "i::j"]);
}

#[test]
fn no_import_breaks_the_layer_table() {
    let mut faults = Vec::new();
    for source in sources() {
        let (layer, imports) = (&source.module[0], source.imports());
        let allowed = format!("{layer} {}", may_use(layer));
        let is_forbidden = |path: &Vec<String>| {
            path.first()
                .is_some_and(|used| !allowed.split(' ').any(|it| it == used))
        };
        faults.extend(
            imports
                .into_iter()
                .filter(is_forbidden)
                .map(|it| format!("{:?} uses {it:?}", source.module)),
        );
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn the_services_form_no_cycle_and_each_is_small() {
    let (mut uses, mut files) = (
        BTreeMap::<_, BTreeSet<_>>::new(),
        BTreeMap::<_, usize>::new(),
    );
    for source in sources() {
        if let [layer, service, ..] = &source.module[..]
            && layer == "services"
        {
            *files.entry(service.clone()).or_default() += 1;
            let imports = source
                .imports()
                .into_iter()
                .filter(|it| it.len() > 1 && it[0] == "services");
            let others = imports.map(|it| it[1].clone()).filter(|it| it != service);
            uses.entry(service.clone()).or_default().extend(others);
        }
    }
    assert!(files.values().all(|count| *count <= 6), "{files:?}");
    assert!(uses["rollouts"].contains("operations"));
    // `Services`, which holds them all, is no folder, so whatever uses it is left over too.
    while let Some(leaf) = uses
        .iter()
        .find(|it| it.1.is_empty())
        .map(|it| it.0.clone())
    {
        uses.remove(&leaf);
        uses.values_mut()
            .for_each(|others| _ = others.remove(&leaf));
    }
    assert!(uses.is_empty(), "{uses:?}");
}

#[test]
fn the_domain_is_pure_and_services_take_time_and_randomness_from_the_runtime() {
    let ambient = r"Timestamp::now|SystemTime::now|\brand::|new_v4";
    for (layers, forbidden) in [
        (
            "domain",
            r"\b(tokio|sqlx|axum|hyper|reqwest|utoipa)\b|Instant::now",
        ),
        ("domain services slack tfe", ambient),
    ] {
        let forbidden = Regex::new(forbidden).unwrap();
        for source in sources()
            .iter()
            .filter(|it| layers.split(' ').any(|layer| it.module[0] == layer))
        {
            assert_eq!(forbidden.find(&source.code), None, "{:?}", source.module);
        }
    }
}
