//! How the simulated server as a whole behaves.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use jiff::SignedDuration;

/// All but `listen`, `seed` and `token` can be changed later, with [`Sim::configure`].
///
/// [`Sim::configure`]: super::Sim::configure
#[derive(Clone, Debug)]
pub struct Options {
    pub listen: SocketAddr,
    /// Decides every id and every random fault.
    pub seed: u64,
    /// Simulated durations are divided by this. Timestamps and rate limits keep real time.
    pub speed: f64,
    /// A bearer token that may do everything.
    pub token: String,
    pub webhook: Option<Webhook>,
    /// How many plans and applies an organization runs at once; `None` for no limit.
    pub run_slots: Option<usize>,
    pub rate_limits: RateLimits,
    pub faults: Faults,
    pub dialect: Dialect,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            seed: 0,
            speed: 1000.0,
            token: "sim-token".into(),
            webhook: None,
            run_slots: None,
            rate_limits: RateLimits::default(),
            faults: Faults::default(),
            dialect: Dialect::default(),
        }
    }
}

impl Options {
    /// The real time that a simulated duration takes, capped so that adding it cannot overflow.
    pub(super) fn real(&self, simulated: Duration) -> Duration {
        Duration::try_from_secs_f64(simulated.as_secs_f64() / self.speed)
            .map_or(FOREVER, |real| real.min(FOREVER))
    }
}

pub(super) const FOREVER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Where the notifications of every workspace go, besides its notification configurations.
#[derive(Clone, Debug)]
pub struct Webhook {
    pub url: String,
    /// Without one the signature header is sent empty, as TFE sends it.
    pub secret: Option<String>,
}

/// Requests that one user may make in any window of real time; `None` for no limit.
#[derive(Clone, Copy, Debug)]
pub struct RateLimits {
    pub per_second: Option<usize>,
    pub run_lists_per_minute: Option<usize>,
}

impl RateLimits {
    pub const NONE: Self = Self {
        per_second: None,
        run_lists_per_minute: None,
    };
}

impl Default for RateLimits {
    fn default() -> Self {
        Self {
            per_second: Some(30),
            run_lists_per_minute: Some(30),
        }
    }
}

/// Seeded faults. The numbers are probabilities.
#[derive(Clone, Copy, Debug)]
pub struct Faults {
    /// A webhook is never sent.
    pub lose: f64,
    /// A webhook is sent twice.
    pub repeat: f64,
    /// A webhook is delayed by up to `reorder_window`, so that later ones overtake it.
    pub reorder: f64,
    /// In real time, whatever the speed.
    pub reorder_window: Duration,
    /// A request gets 503 and has no effect.
    pub error_before: f64,
    /// A request has its effect and then gets 502.
    pub error_after: f64,
    /// A run passes through, and notifies, a status that TFE does not have.
    pub invent_status: f64,
    /// Every request gets 503. Runs and webhooks go on.
    pub outage: bool,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            lose: 0.0,
            repeat: 0.0,
            reorder: 0.0,
            reorder_window: Duration::from_millis(500),
            error_before: 0.0,
            error_after: 0.0,
            invent_status: 0.0,
            outage: false,
        }
    }
}

/// Points on which versions of TFE, or the accounts of it, differ, or on which nothing is said.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(next_help_heading = "Dialects")]
pub struct Dialect {
    /// Which notification triggers fire
    #[arg(long, value_enum, default_value_t)]
    pub triggers: Triggers,
    /// Also notify where HashiCorp does not say that TFE does, as for saved plans and force-cancels
    #[arg(long)]
    pub notify_undocumented: bool,
    /// Notify only in the statuses that users have seen in a webhook: not of a discard, and of no wait but `planned`
    #[arg(long, conflicts_with = "notify_undocumented")]
    pub notify_only_observed: bool,
    /// Queued runs can be canceled and pending ones cannot be discarded, as in HashiCorp's samples
    #[arg(long)]
    pub cancel_while_queued: bool,
    /// A force-cancel ends in `force_canceled` instead of `canceled`
    #[arg(long)]
    pub force_canceled_status: bool,
    /// The organization's run list answers 404, as it does before TFE v202409-1
    #[arg(long)]
    pub no_organization_run_list: bool,
    /// The organization's run list leaves out plan-only runs unless it is asked for them
    #[arg(long)]
    pub no_plan_only_in_lists: bool,
    /// The order of both run lists
    #[arg(long, value_enum, default_value_t, value_name = "ORDER")]
    pub list_order: ListOrder,
    /// A search matches only a run's whole message
    #[arg(long)]
    pub whole_message_search: bool,
    /// The comment that comes with an action is not among the run's comments
    #[arg(long)]
    pub no_action_comments: bool,
    /// Logs are plain text, with no lines of JSON
    #[arg(long)]
    pub console_logs: bool,
    /// The most that one read of a log gives [default: no limit]
    #[arg(long, value_name = "BYTES")]
    pub max_log_read: Option<usize>,
    /// How far the server's clock is ahead, such as 30s or -3m
    #[arg(
        long,
        value_name = "TIME",
        default_value = "0s",
        allow_hyphen_values = true
    )]
    pub clock_skew: SignedDuration,
    /// The API is at /custom/tfe/v2, which only service discovery tells
    #[arg(long)]
    pub custom_api_path: bool,
    /// Answers have no rate-limit headers
    #[arg(long)]
    pub no_rate_limit_headers: bool,
    /// Outputs that are still being processed read as an empty list, as on older servers
    #[arg(long)]
    pub empty_outputs_while_processing: bool,
    /// Projects have no notification configurations, as on older servers
    #[arg(long)]
    pub no_project_notifications: bool,
    /// There are no key-value tags, as on older servers
    #[arg(long)]
    pub no_tag_bindings: bool,
    /// A notification configuration takes no trigger about assessments or the workspace
    #[arg(long)]
    pub only_run_triggers: bool,
}

impl Dialect {
    pub(super) fn api_path(&self) -> &'static str {
        if self.custom_api_path {
            "/custom/tfe/v2/"
        } else {
            "/api/v2/"
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ListOrder {
    #[default]
    NewestFirst,
    OldestFirst,
    /// Which is random.
    ById,
}

/// Which generation of notification triggers fires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Triggers {
    /// With `run:needs_attention` and `run:errored`.
    #[default]
    Classic,
    /// With the finer triggers that replace those two.
    Fine,
    /// With the old and the new, each in its own webhook.
    Both,
}

/// A bearer token and its rights. Whatever it may not do answers 404, as in TFE.
#[derive(Clone, Debug)]
pub struct Token {
    pub secret: String,
    /// Tokens of one user share their rate limits.
    pub user: String,
    /// Only `/account/details` tells; the rights are those below.
    pub kind: TokenKind,
    /// The only organization it sees; `None` for all.
    pub organization: Option<String>,
    /// Confirm, discard and cancel.
    pub can_apply: bool,
    pub can_override: bool,
    pub can_force_cancel: bool,
    /// It may not use a path that contains one of these.
    pub hidden_paths: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum TokenKind {
    User,
    Team,
    Organization,
}

impl Token {
    /// A token of the user `release-bot` that may do everything.
    pub fn new(secret: impl Into<String>) -> Self {
        Self {
            secret: secret.into(),
            user: "release-bot".into(),
            kind: TokenKind::User,
            organization: None,
            can_apply: true,
            can_override: true,
            can_force_cancel: true,
            hidden_paths: Vec::new(),
        }
    }

    pub(super) fn sees(&self, organization: &str) -> bool {
        self.organization.as_ref().is_none_or(|o| o == organization)
    }
}
