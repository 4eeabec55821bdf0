//! `whoami`.

use super::{
    client::{Client, Options},
    output::{self, labelled, time},
};
use crate::api::{Grant, Person};

pub async fn run(options: Options) -> anyhow::Result<()> {
    let token = Client::new(&options)?.token().await?;
    if options.json {
        return Ok(output::json(&token)?);
    }
    let mut fields = vec![
        ("Name", token.name),
        (
            "May",
            Vec::from_iter(token.grants.iter().map(in_words)).join("\n"),
        ),
    ];
    if let Some(Person {
        name,
        groups,
        tfe,
        vcs,
    }) = token.person
    {
        let known = |names: Option<Vec<String>>| match names {
            None => "not known".to_owned(),
            Some(none) if none.is_empty() => "no account".to_owned(),
            Some(names) => names.join(", "),
        };
        fields.extend([
            ("Person", name),
            ("Groups", groups.join(", ")),
            ("In TFE", known(tfe)),
            ("On the forge", known(vcs)),
        ]);
    }
    fields.extend(token.expires_at.map(|it| ("Until", time(it))));
    Ok(output::lines(&labelled(fields).join("\n"))?)
}

fn in_words(grant: &Grant) -> String {
    let limits = [
        grant
            .workspaces
            .as_deref()
            .map(|it| format!("in {}", joined(it, " or "))),
        grant
            .projects
            .as_deref()
            .map(|it| format!("in the project {}", joined(it, " or "))),
        grant
            .tags
            .as_deref()
            .map(|it| format!("with the tag {}", joined(it, " or "))),
    ];
    let scopes = joined(&grant.scopes, ", ");
    match Vec::from_iter(limits.into_iter().flatten()).join(", ") {
        limits if limits.is_empty() => format!("{scopes} in every workspace"),
        limits => format!("{scopes} {limits}"),
    }
}

fn joined(items: &[impl ToString], separator: &str) -> String {
    Vec::from_iter(items.iter().map(ToString::to_string)).join(separator)
}
