//! The flags of `apply`, `plan` and `destroy`, and the request that they stand for.

use std::path::PathBuf;

use serde_json::Value;

use crate::{
    api::{
        AddressPattern, ConfigurationId, Confirm, Goal, Guards, Kind, Money, OperationRequest,
        Require, Span, WorkspaceRef,
    },
    cli::client::Options,
};

#[derive(clap::Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    pub approval: Approval,
    /// What is being applied, such as a commit. The same again joins the run, or does nothing
    #[arg(long, value_name = "TEXT", value_parser = crate::cli::target::revision)]
    pub revision: Option<String>,
    /// Run even if the revision is applied or under way
    #[arg(long)]
    pub force: bool,
    /// Run even if the revision is applied, but join if it is under way
    #[arg(long, requires = "revision", conflicts_with = "force")]
    pub reapply: bool,
    /// Only update the state
    #[arg(long, conflicts_with_all = ["revision", "replace"])]
    pub refresh_only: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(clap::Args)]
pub struct PlanArgs {
    #[command(flatten)]
    pub common: Common,
}

#[derive(clap::Args)]
pub struct DestroyArgs {
    #[command(flatten)]
    pub approval: Approval,
    /// Succeed, doing nothing, if the workspace has no configuration
    #[arg(long)]
    pub allow_missing_configuration: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(clap::Args)]
pub struct Approval {
    /// Confirm the plan without asking. It never overrides a check
    #[arg(long)]
    auto_approve: bool,
    /// Ask after all if the plan destroys more resources than this
    #[arg(long, value_name = "N", requires = "auto_approve")]
    max_destroy: Option<u32>,
    /// Ask after all if the monthly cost rises by more than this, or has no estimate
    #[arg(long, value_name = "DOLLARS", requires = "auto_approve")]
    max_cost_increase: Option<Money>,
    /// Ask after all if the plan changes this resource, type or module, as in 'aws_db_instance.*'; may be repeated
    #[arg(long, value_name = "ADDRESS", requires = "auto_approve")]
    protect: Vec<AddressPattern>,
    /// The same, but only if the plan deletes or replaces it
    #[arg(long, value_name = "ADDRESS", requires = "auto_approve")]
    prevent_destroy: Vec<AddressPattern>,
}

#[derive(clap::Args)]
pub struct Common {
    /// ORG/NAME, or the workspace's id
    pub workspace: WorkspaceRef,
    /// The run's message
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
    /// Upload this folder as the configuration, less what its .terraformignore names
    #[arg(long, value_name = "FOLDER")]
    pub dir: Option<PathBuf>,
    /// List what --dir would upload, and start nothing
    #[arg(long, requires = "dir")]
    pub dry_run: bool,
    /// Use a configuration that TFE already has
    #[arg(long, value_name = "ID", conflicts_with = "dir")]
    configuration_version: Option<ConfigurationId>,
    /// Limit the run to this address; may be repeated
    #[arg(long, value_name = "ADDRESS")]
    target: Vec<String>,
    /// Replace this resource; may be repeated
    #[arg(long, value_name = "ADDRESS")]
    replace: Vec<String>,
    /// Set a variable to a string, for this run; may be repeated
    #[arg(long, value_name = "NAME=TEXT", value_parser = text_variable)]
    var: Vec<(String, Value)>,
    /// Set a variable to a number, a list or the like; may be repeated
    #[arg(long, value_name = "NAME=JSON", value_parser = json_variable)]
    var_json: Vec<(String, Value)>,
    /// Save the plan, so that it does not hold TFE's queue while it waits to be confirmed
    #[arg(long)]
    save_plan: bool,

    /// Hold the run until this variable set is attached; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Holding and retrying")]
    require_variable_set: Vec<String>,
    /// Hold the run until this policy set is attached; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Holding and retrying")]
    require_policy_set: Vec<String>,
    /// Hold the run until the workspace has this variable; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Holding and retrying")]
    require_variable: Vec<String>,
    /// Hold the run until a configuration is uploaded; the flags above imply it
    #[arg(long, help_heading = "Holding and retrying")]
    require_configuration: bool,
    /// How long to hold it [default: 10m]
    #[arg(long, value_name = "DURATION", help_heading = "Holding and retrying")]
    require_timeout: Option<Span>,
    /// New runs to start after one has errored
    #[arg(
        long,
        default_value_t = 0,
        value_name = "N",
        help_heading = "Holding and retrying"
    )]
    retries: u32,
    /// The pause before the first retry; it doubles [default: 1s]
    #[arg(long, value_name = "DURATION", help_heading = "Holding and retrying")]
    retry_delay: Option<Span>,
    /// The longest pause [default: 30s]
    #[arg(long, value_name = "DURATION", help_heading = "Holding and retrying")]
    retry_max_delay: Option<Span>,
    /// After this long, start no run, and stop one that is not applying
    #[arg(long, value_name = "DURATION", help_heading = "Holding and retrying")]
    deadline: Option<Span>,

    /// Print the operation's id and exit; the service carries it on
    #[arg(long, conflicts_with_all = ["until", "timeout"], help_heading = "Waiting")]
    pub no_wait: bool,
    /// `final`, or `decision` to stop with code 5 when a person is needed
    #[arg(long, default_value_t, value_name = "GOAL", help_heading = "Waiting")]
    pub until: Goal,
    /// Stop waiting after this long, and leave the run alone [default: never]
    #[arg(long, value_name = "DURATION", help_heading = "Waiting")]
    pub timeout: Option<Span>,
    /// At the end, add a summary in Markdown to this file, such as $GITHUB_STEP_SUMMARY
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "dry_run",
        help_heading = "Waiting"
    )]
    pub summary: Option<PathBuf>,
    #[command(flatten)]
    pub options: Options,
}

fn text_variable(text: &str) -> Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.into()))
}

fn json_variable(text: &str) -> Result<(String, Value), String> {
    let (name, json) = text.split_once('=').ok_or("write NAME=JSON")?;
    let value =
        serde_json::from_str(json).map_err(|error| format!("the value is not JSON: {error}"))?;
    Ok((name.to_owned(), value))
}

impl Approval {
    pub fn add_to(&self, request: OperationRequest) -> OperationRequest {
        OperationRequest {
            confirm: if self.auto_approve {
                Confirm::Auto
            } else {
                Confirm::Manual
            },
            guards: Guards {
                max_destroy: self.max_destroy,
                max_cost_increase: self.max_cost_increase,
                protect: self.protect.clone(),
                prevent_destroy: self.prevent_destroy.clone(),
            },
            ..request
        }
    }
}

impl Common {
    pub fn request(&self, kind: Kind) -> OperationRequest {
        OperationRequest {
            workspace: Some(self.workspace.clone()),
            kind,
            message: self.message.clone(),
            targets: self.target.clone(),
            replace: self.replace.clone(),
            variables: self.var.iter().chain(&self.var_json).cloned().collect(),
            save_plan: self.save_plan,
            configuration_version: self.configuration_version.clone(),
            require: Require {
                variable_sets: self.require_variable_set.clone(),
                policy_sets: self.require_policy_set.clone(),
                variables: self.require_variable.clone(),
                configuration: self.require_configuration.then_some(true),
                timeout: self.require_timeout,
            },
            retries: self.retries,
            retry_delay: self.retry_delay,
            retry_max_delay: self.retry_max_delay,
            deadline: self.deadline,
            ..OperationRequest::default()
        }
    }
}
