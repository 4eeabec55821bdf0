//! The arguments that `runbell_run` and `runbell_rollout` share.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    diagnostic::{Diagnostic, Result},
    lifecycle::Recorded,
    object::Object,
    schema::{
        Attribute,
        Role::{Computed, Optional},
    },
    session::check_url,
    value::Value,
};
use crate::api::{Confirm, Guards, Kind, OperationRequest, Require, Span, Type};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arguments {
    pub auto_approve: bool,
    pub always: bool,
    wait: Option<bool>,
    pub destroy: bool,
    message: Option<String>,
    variables: BTreeMap<String, serde_json::Value>,
    targets: Vec<String>,
    require: Require,
    guards: Guards,
    retries: u32,
    retry_delay: Option<Span>,
    retry_max_delay: Option<Span>,
    pub timeout: Option<Span>,
}

/// `require` and `guards` take any type, since Terraform would drop a misspelt key of a typed object.
#[rustfmt::skip]
pub fn attributes() -> Vec<Attribute> {
    vec![
        Optional.of("auto_approve", Type::BOOL, "Confirm the plan. Otherwise the run waits for a person."),
        Optional.of("triggers", Type::DYNAMIC, "Any value. When it changes, a new run starts."),
        Optional.of("variables", Type::DYNAMIC, "Values for the run, by name. When they change, a new run starts."),
        Optional.of("targets", Type::list(Type::STRING), "Resource addresses to limit the run to. When they change, a new run starts."),
        Optional.of("always", Type::BOOL, "Start a run on every apply."),
        Optional.of("wait", Type::BOOL, "Wait for the run, and fail if it does; true by default. A destroy always waits."),
        Optional.of("destroy", Type::BOOL, "Destroy the workspace's resources when this resource is destroyed."),
        Optional.of("message", Type::STRING, "The run's message."),
        Optional.of("require", Type::DYNAMIC, "What the workspace must have first: variable_sets, policy_sets, variables, configuration."),
        Optional.of("guards", Type::DYNAMIC, "Beyond these a person confirms: max_destroy, max_cost_increase, protect, prevent_destroy."),
        Optional.of("retries", Type::NUMBER, "New runs to start after one has errored; none by default."),
        Optional.of("retry_delay", Type::STRING, "The pause before the first retry; 1s by default. It doubles."),
        Optional.of("retry_max_delay", Type::STRING, "The longest pause; 30s by default."),
        Optional.of("timeout", Type::STRING, "Fail after waiting this long, such as 2h. The run goes on, and the next apply joins it."),
        Optional.of("url", Type::STRING, "The service's address, if it is not the provider's."),
        Computed.of("id", Type::STRING, "Changes with each run. In another resource's triggers, it runs that one too."),
        Computed.of("state", Type::STRING, "As the service gives it; or `incomplete`, after an update that Terraform did not see succeed."),
    ]
}

impl Arguments {
    /// Checks whatever the block has of them, one by one.
    pub fn check(block: &Object) -> Result<()> {
        check_url(block)?;
        let variables = block.get("variables");
        // The parser's own message would quote what may be a secret.
        if !matches!(
            variables.untyped(),
            Value::Entries(_) | Value::Null | Value::Unknown
        ) {
            let fault = "Write an object, such as { image = var.image }.";
            return Err(Diagnostic::invalid("variables", fault));
        }
        if variables.has_huge_integer() {
            let fault = "A whole number of more than 64 bits would be rounded; use tostring().";
            return Err(Diagnostic::invalid("variables", fault));
        }
        block.read::<Self>().map(drop)
    }

    /// Checks how they go together, as the service will.
    pub fn check_together(&self) -> Result<()> {
        let spec = self.request(Kind::Apply, "").spec();
        spec.map(drop).map_err(|fault| {
            let (attribute, why) = fault.split_once(": ").unwrap_or(("", &fault));
            Diagnostic::invalid(attribute, why)
        })
    }

    pub fn waits(&self) -> bool {
        self.wait != Some(false)
    }

    /// For any workspace. Requirements and guards are for an apply: a destroy would trip them.
    pub fn request(&self, kind: Kind, reference: &str) -> OperationRequest {
        let request = OperationRequest {
            kind,
            confirm: match self.auto_approve {
                true => Confirm::Auto,
                false => Confirm::Manual,
            },
            reference: Some(reference.to_owned()),
            message: self.message.clone(),
            targets: self.targets.clone(),
            variables: self.variables.clone(),
            retries: self.retries,
            retry_delay: self.retry_delay,
            retry_max_delay: self.retry_max_delay,
            ..OperationRequest::default()
        };
        match kind {
            Kind::Destroy => OperationRequest {
                allow_missing_configuration: true,
                ..request
            },
            _ => OperationRequest {
                revision: request.reference.clone(),
                // An update's revision is new anyway, and one that was cut short must not run twice.
                reapply: self.always && Recorded::default().is_followed_by(Some(reference)),
                require: self.require.clone(),
                guards: self.guards.clone(),
                ..request
            },
        }
    }
}
