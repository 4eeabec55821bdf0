//! The schemas of the values that travel as one string. Their text is all there is to them, so
//! the API shares these types with the domain.
//!
//! The pattern of a query parameter matches the empty text too, which there counts as absent.

use strum::VariantArray;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

use super::*;
use crate::domain::trigger::Trigger;

macro_rules! string_schemas {
    ($($name:ty: $description:literal $(, $pattern:expr)?;)*) => {$(
        impl utoipa::ToSchema for $name {}

        impl utoipa::PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                let schema = ObjectBuilder::new().schema_type(Type::String);
                schema.description(Some($description))$(.pattern(Some($pattern)))?.into()
            }
        }
    )*};
}

string_schemas! {
    Money: "A decimal amount, such as `12.50`.";
    WorkspacePattern: "A pattern over `org/name`, such as `acme/prod-*`.";
    NamePattern: "A name, or a pattern such as `platform-*`.";
    Tag: "A tag, as `key` or `key:value`.";
    AddressPattern: "A resource's address or type, a module, or a pattern such as `aws_db_instance.*`.";
    Condition: "An expression in CEL.";
    RunId: "TFE's id of a run.";
    WorkspaceId: "TFE's id of a workspace. Unlike the name, it never changes.";
    ConfigurationId: "TFE's id of a configuration version.";
    OperationId: "runbell's id of an operation.";
    RolloutId: "runbell's id of a rollout.";
    FreezeId: "runbell's id of a freeze.";
    SinkName: "A sink's name in the settings.";
    RuleName: "A rule's name in the settings.";
    CommitSha: "A commit's hash, or the start of it.";
    RepositoryUrl: "A repository's page, such as `https://github.com/acme/infra`.";
    Organization: "An organization's name.";
    Status: "A run's status, kept as TFE wrote it.";
    Trigger: "A notification's trigger, kept as TFE wrote it.";
    Cursor: "A position in the event log: digits, zero-padded to 20.",
        "^[0-9]{0,20}$";
    Workspace: "A workspace, as `organization/name`.",
        "^[^/]+/.+$";
    WorkspaceRef: "A workspace, as `organization/name` or by its id.",
        "^([^/]+/.+|ws-[A-Za-z0-9_-]*)$";
    PageStart: "Where a list goes on. Treat it as opaque.",
        r"^(-?[0-9]{1,14}\.[A-Za-z0-9_-]{1,255})?$";
    Goal: "`final`, `decision` or a phase.",
        goal_pattern();
    Span: "A duration such as `90s` or `250ms`.",
        "^( *[0-9].*)?$";
    After: "A cursor, or `now` for the end of the log.",
        "^(now|[0-9]{0,20})$";
}

fn goal_pattern() -> String {
    let phases = Vec::from_iter(Phase::VARIANTS.iter().map(<&str>::from));
    format!("^(final|decision|{})?$", phases.join("|"))
}
