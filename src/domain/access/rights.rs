//! Every right that can be asked of the gate, and what each needs.

use super::{Right, Scope};
use crate::domain::{action::Action, approvers::Authorship, operation::Spec, selector::Place};

macro_rules! by_scope {
    ($($(#[$doc:meta])* $name:ident: $($scope:ident)+, global: $is_global:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default)]
        pub struct $name;

        impl Right for $name {
            const IS_GLOBAL: bool = $is_global;

            fn scopes(&self) -> impl IntoIterator<Item = Scope> {
                [$(Scope::$scope),+]
            }
        }
    )*};
}

by_scope! {
    /// Reading about the principal's own workspaces.
    Read: Read, global: false;
    /// Reading what belongs to no workspace, such as sinks.
    ReadAll: Read, global: true;
    /// Asking to start an operation or a rollout. Its options say what else it takes.
    Start: Plan, global: false;
    /// Canceling and resuming them.
    Operate: Operate, global: false;
    /// One that is not speculative takes `operate` too.
    Upload: Plan Configure, global: false;
    /// Withdrawing one's own approval.
    Withdraw: Approve, global: false;
    /// Reading the audit log. What belongs to no workspace takes a principal without a limit.
    ReadAudit: Audit, global: false;
    /// Steering sinks, importing history, setting freezes and ending sign-ins.
    Administer: Admin, global: true;
}

impl Right for Scope {
    fn scopes(&self) -> impl IntoIterator<Item = Scope> {
        [*self]
    }
}

/// Starting an operation with these options.
impl Right for &Spec {
    fn scopes(&self) -> impl IntoIterator<Item = Scope> {
        Spec::scopes(self)
    }
}

/// Asking for an action on a run. It is checked again as [`Act`], once TFE has been read.
#[derive(Debug, Clone, Copy)]
pub struct Ask {
    pub action: Action,
    pub authorship: Authorship,
}

impl From<Action> for Ask {
    fn from(action: Action) -> Self {
        let authorship = Authorship::Unknown;
        Self { action, authorship }
    }
}

impl Right for Ask {
    fn scopes(&self) -> impl IntoIterator<Item = Scope> {
        [self.action.scope()]
    }

    fn approves(&self) -> Option<Authorship> {
        self.action.is_approval().then_some(self.authorship)
    }
}

/// Having TFE take an action on a run.
#[derive(Debug, Clone)]
pub struct Act {
    pub action: Action,
    pub place: Place,
    pub is_destroy: bool,
}

impl Right for Act {
    fn scopes(&self) -> impl IntoIterator<Item = Scope> {
        let destroys = self.is_destroy && self.action == Action::Confirm;
        std::iter::once(self.action.scope()).chain(destroys.then_some(Scope::Destroy))
    }

    fn place(&self) -> Option<&Place> {
        Some(&self.place)
    }
}

/// Having TFE create the run of an operation. Its scopes were checked when it was started.
#[derive(Debug, Clone)]
pub struct CreateRun(pub Place);

impl Right for CreateRun {
    fn scopes(&self) -> impl IntoIterator<Item = Scope> {
        []
    }

    fn place(&self) -> Option<&Place> {
        Some(&self.0)
    }
}
