//! Generates `schemas/settings.json` from the types that read the settings, and checks the manual against it.

use std::{any::type_name, borrow::Cow, collections::BTreeSet, fs, sync::LazyLock};

use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    file::{File, Listen},
    values::{Interval, IntervalOrOff, List, Scalar},
};
use crate::domain::{
    access::Scope,
    glob::{NamePattern, TypePattern, WorkspacePattern},
    names::{Organization, RuleName, SinkName, SlackId},
    operation::Confirm,
    plan::Money,
    resources::AddressPattern,
    rule::Action,
    selector::Tag,
    status::{Phase, Status},
    vcs::ForgeKind,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

static LINK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[([^\]]*)\]\([^)]*\)").unwrap());

macro_rules! schema {
    ([$($name:ty),+] = $schema:expr) => {
        $(schema!($name => |_| $schema);)+
    };
    ($name:ty $(, $parameter:ident)? => |$generator:tt| $schema:expr) => {
        impl$(<$parameter: JsonSchema>)? JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

schema!(
    [
        Listen,
        NamePattern,
        TypePattern,
        WorkspacePattern,
        AddressPattern,
        Tag
    ] = json_schema!({"type": "string"})
);
schema!([Organization, RuleName, SinkName, SlackId, Status] = json_schema!({"type": "string"}));
schema!([Scope, Confirm, Action, Phase, ForgeKind] = choices::<Self>());
schema!([Money] = json_schema!({"type": ["number", "string"]}));
schema!([Interval] = json_schema!({"type": "string", "pattern": "^ *[0-9].*[A-Za-z] *$"}));
schema!(IntervalOrOff => |it| json_schema!({"anyOf": [it.subschema_for::<Interval>(), {"const": "off"}]}));
schema!(Scalar<T>, T => |it| json_schema!({"anyOf": [it.subschema_for::<T>(), {"type": ["string", "integer"]}]}));
schema!(List<T>, T => |it| json_schema!({"anyOf": [it.subschema_for::<Vec<T>>(), it.subschema_for::<T>()]}));

/// serde names an enum's variants when it is given none of them.
fn choices<T: DeserializeOwned>() -> Schema {
    let error = serde_json::from_value::<T>(json!("?"))
        .err()
        .unwrap()
        .to_string();
    let names = Vec::from_iter(error.split('`').skip(3).step_by(2));
    assert!(names.len() > 1, "{error}");
    json_schema!({"enum": names})
}

/// Gives each key its meaning from the table in the manual, and collects the keys' names.
fn annotate(schema: &mut Value, path: &str, manual: &str, keys: &mut BTreeSet<String>) {
    let Value::Object(fields) = schema else {
        let items = schema.as_array_mut().into_iter().flatten();
        return items.for_each(|it| annotate(it, path, manual, keys));
    };
    // These come from comments on the code, and from Rust's own defaults and formats.
    fields.retain(|name, _| !["description", "default", "format"].contains(&name.as_str()));
    for (name, inner) in fields {
        let Some(properties) = inner.as_object_mut().filter(|_| name == "properties") else {
            annotate(inner, path, manual, keys);
            continue;
        };
        for (key, inner) in properties {
            let path = format!("{path}{key}");
            annotate(inner, &format!("{path}."), manual, keys);
            keys.insert(key.clone());
            let row = manual
                .lines()
                .find(|it| it.starts_with(&format!("| `{path}` |")));
            if let Some(meaning) =
                row.and_then(|it| it.trim_end_matches([' ', '|']).rsplit("| ").next())
            {
                inner["description"] = LINK.replace_all(meaning, "$1").into();
            }
        }
    }
}

#[test]
fn the_committed_schema_is_the_generated_one_and_the_manual_has_every_key() {
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<File>()
        .to_value();
    let read = |path: &str| fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
    let mut keys = BTreeSet::new();
    let page = read("docs/settings.md");
    let table = page
        .split("\n## ")
        .find(|it| it.starts_with("Keys"))
        .unwrap();
    annotate(&mut schema, "", table, &mut keys);
    schema["title"] = "runbell's settings".into();
    let text = format!("{schema:#}\n");
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(format!("{ROOT}/schemas/settings.json"), &text).unwrap();
    }
    assert!(
        read("schemas/settings.json") == text,
        "run this test with UPDATE_GENERATED=1"
    );

    let pages = fs::read_dir(format!("{ROOT}/docs")).unwrap();
    let manual = String::from_iter(pages.flat_map(|it| fs::read_to_string(it.unwrap().path())));
    keys.retain(|key| {
        !Regex::new(&format!(r"[`.\[\n ]{key}([`.\]]| +=)"))
            .unwrap()
            .is_match(&manual)
    });
    assert_eq!(keys, BTreeSet::new(), "the manual lacks these keys");
}
