//! Finds the token that the Terraform CLI would use for a host.

use std::{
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
    let from_file = |path: Option<PathBuf>, parse: fn(&str, &str) -> Option<String>| {
        let path = path?;
        let token = parse(&fs::read_to_string(&path).ok()?, &host)?;
        Some((token, path.display().to_string()))
    };
    let home = |unix: &str, windows: &str| match cfg!(windows) {
        true => Some(Path::new(environment.get("APPDATA")?).join(windows)),
        false => Some(Path::new(environment.get("HOME")?).join(unix)),
    };
    let rc_file = environment.get("TF_CLI_CONFIG_FILE").map(PathBuf::from);
    let rc_file = rc_file.or_else(|| home(".terraformrc", "terraform.rc"));
    let login_file = home(".terraform.d", "terraform.d").map(|it| it.join("credentials.tfrc.json"));

    let (token, origin) = from_variable(&host, environment)
        .or_else(|| from_file(rc_file, from_rc_file))
        .or_else(|| from_file(login_file, from_login_file))?;
    Some(ApiToken {
        secret: token.trim().into(),
        origin,
    })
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

fn from_rc_file(text: &str, host: &str) -> Option<String> {
    let body: Body = text.parse().ok()?;
    let block = body
        .get_blocks("credentials")
        .find(|block| block.has_exact_labels(&[host]))?;
    Some(
        block
            .body
            .get_attribute("token")?
            .value
            .as_str()?
            .to_owned(),
    )
}

fn from_login_file(text: &str, host: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct File {
        credentials: HashMap<String, Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        token: Option<String>,
    }
    serde_json::from_str::<File>(text)
        .ok()?
        .credentials
        .remove(host)?
        .token
}
