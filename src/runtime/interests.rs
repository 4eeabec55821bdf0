//! What the settings need to know from TFE. With none of it, a run that keeps notifying costs no call.

use crate::domain::{
    policy::Policy,
    run::Run,
    selector::{Place, Selector, Verdict},
};

#[derive(Debug, Default)]
pub struct Interests {
    /// Somebody's rights go by a workspace's name.
    pub names: bool,
    /// Something goes by tags, or somebody's rights by projects, so the index has to be whole and current.
    pub index: bool,
    /// The runs whose reports are announced: those that any of these covers.
    pub reports: Vec<Selector>,
    pub policies: Vec<Policy>,
    /// A sink asks for the audit log, whose entries then go into the event log too.
    pub audit_events: bool,
}

impl Interests {
    /// By what the run itself says.
    pub fn may_want_reports_of(&self, run: &Run) -> bool {
        let place = || Place {
            project_id: run.facts.project_id.clone(),
            project_name: run.facts.project_name.clone(),
            ..run.place()
        };
        self.reports
            .iter()
            .any(|it| it.covers(&place()) != Verdict::No)
    }

    pub fn may_have_a_policy_for(&self, run: &Run) -> bool {
        // The workspace may have moved into a policy's project since the run began.
        let mut selectors = self.policies.iter().map(|it| &it.selector);
        selectors.any(|it| it.covers(&run.place()) != Verdict::No)
    }
}
