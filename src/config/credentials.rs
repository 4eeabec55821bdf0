//! Finds the token that the Terraform CLI would use for a host.

use std::{
    cmp::Reverse,
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use hcl_edit::structure::Body;
use serde::Deserialize;
use url::Url;

use super::{ApiToken, Environment};

/// A file that is missing or malformed has no token: it is Terraform's to complain about.
pub fn find(address: &Url, environment: &Environment) -> Option<ApiToken> {
    let host = match (address.host_str()?, address.port()) {
        (name, Some(port)) => format!("{name}:{port}"),
        (name, None) => name.to_owned(),
    };
    let from_file = |path: PathBuf| {
        let text = fs::read_to_string(&path).ok()?;
        let token = from_json(&text, &host).or_else(|| from_hcl(&text, &host))?;
        Some((token, path.display().to_string())).filter(|(token, _)| !token.trim().is_empty())
    };
    let (token, origin) = from_variable(&host, environment)
        .or_else(|| files(environment).into_iter().find_map(from_file))?;
    Some(ApiToken {
        secret: token.trim().into(),
        origin,
    })
}

/// In the order in which they count: the main file, that of `terraform login`, and the folder's
/// others from the last name to the first.
fn files(environment: &Environment) -> Vec<PathBuf> {
    let home = |unix: &str, windows: &str| match cfg!(windows) {
        true => Some(Path::new(environment.get("APPDATA")?).join(windows)),
        false => Some(Path::new(environment.get("HOME")?).join(unix)),
    };
    let entries = home(".terraform.d", "terraform.d").and_then(|it| fs::read_dir(it).ok());
    let mut in_folder = Vec::from_iter(entries.into_iter().flatten().flatten().map(|it| it.path()));
    in_folder.retain(|it| {
        it.to_str()
            .is_some_and(|it| it.ends_with(".tfrc") || it.ends_with(".tfrc.json"))
    });
    in_folder.sort_by_key(|it| Reverse((it.ends_with("credentials.tfrc.json"), it.clone())));

    let named = environment
        .get("TF_CLI_CONFIG_FILE")
        .or(environment.get("TERRAFORM_CONFIG"));
    let main = named
        .map(PathBuf::from)
        .or_else(|| home(".terraformrc", "terraform.rc"));
    main.into_iter().chain(in_folder).collect()
}

fn from_variable(host: &str, environment: &Environment) -> Option<(String, String)> {
    environment.iter().find_map(|(name, token)| {
        let named = name
            .strip_prefix("TF_TOKEN_")?
            .replace("__", "-")
            .replace('_', ".");
        named
            .eq_ignore_ascii_case(host)
            .then(|| (token.to_owned(), name.to_owned()))
    })
}

fn from_hcl(text: &str, host: &str) -> Option<String> {
    let body: Body = text.parse().ok()?;
    let block = body
        .get_blocks("credentials")
        .filter(|block| matches!(&block.labels[..], [label] if label.as_str().eq_ignore_ascii_case(host))).last()?;
    Some(
        block
            .body
            .get_attribute("token")?
            .value
            .as_str()?
            .to_owned(),
    )
}

fn from_json(text: &str, host: &str) -> Option<String> {
    #[derive(Deserialize)]
    #[cfg_attr(test, derive(schemars::JsonSchema))]
    struct File {
        credentials: HashMap<String, Entry>,
    }
    #[derive(Deserialize)]
    #[cfg_attr(test, derive(schemars::JsonSchema))]
    struct Entry {
        token: Option<String>,
    }
    let mut entries = serde_json::from_str::<File>(text)
        .ok()?
        .credentials
        .into_iter();
    entries
        .find(|(name, _)| name.eq_ignore_ascii_case(host))?
        .1
        .token
}
