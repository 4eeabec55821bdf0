//! Turns a Slack user into a principal, whose rights the gate then checks as it does a token's.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Slack, client, directory::Members, place_of};
use crate::{
    api::{Run, RunId, Workspace},
    domain::{
        access::{
            Actor, Denied, Login, Method, Permit, Principal, Scope, Via, authorize, rights::Ask,
        },
        action::Action,
        approvers::{Authorship, Grants, Rule, actor_name},
        names::SlackId,
    },
    runtime::{self, IdempotencyKey},
    services::Services,
};

/// Who clicked or typed, and where to answer. Stored as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Person {
    pub id: SlackId,
    pub name: Option<String>,
    /// That of the app's installation, and the user's own: they differ in a shared channel.
    pub teams: Vec<String>,
    pub channel: SlackId,
    pub response_url: Option<String>,
}

/// Its text is what the person is told.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    Because(String),
    #[error("runbell cannot check who you are just now. {0}.")]
    Slack(#[from] client::Error),
    #[error("{}", in_words(.0))]
    Service(#[from] runtime::Error),
}

impl From<Denied> for Denial {
    fn from(denied: Denied) -> Self {
        Self::Service(denied.into())
    }
}

fn in_words(error: &runtime::Error) -> String {
    match error {
        runtime::Error::Denied(Denied::MissingScope(scope)) => {
            format!("That needs the `{scope}` scope in this workspace, and you do not have it.")
        }
        runtime::Error::Denied(Denied::MayNotPlan) => {
            in_words(&Denied::MissingScope(Scope::Operate).into())
        }
        runtime::Error::Denied(Denied::OwnRun) => {
            "This is your own run, so somebody else has to decide.".to_owned()
        }
        runtime::Error::Denied(Denied::UnknownAuthor) => {
            "You may not approve your own runs, and runbell cannot tell whose this one is. \
                 An operator can add its authors to slack.people."
                .to_owned()
        }
        other => format!("{other}."),
    }
}

pub struct Rights<'a> {
    slack: &'a Slack,
    person: &'a Person,
    grants: Grants<'a>,
}

impl Slack {
    /// For the audit log.
    pub(super) fn actor(&self, person: &Person) -> Actor {
        let name = actor_name(person.name.as_deref(), &person.id);
        let known = self.settings.directory.in_slack(&person.id, &name);
        let login = Login {
            chain: Vec::new(),
            method: Method::Slack,
            person: Some(known.name),
            account: known.account,
        };
        Actor {
            name,
            via: Via::Slack,
            identity: None,
            login,
        }
    }

    pub(super) async fn rights_of<'a>(&'a self, person: &'a Person) -> Result<Rights<'a>, Denial> {
        let app = self.client.installation().await?;
        let is_at_home =
            !person.teams.is_empty() && person.teams.iter().all(|it| *it == app.team_id);
        if !is_at_home
            && (app.enterprise().is_none()
                || !self.account(&person.id).await?.is_in_enterprise(app))
        {
            let home = if app.enterprise().is_some() {
                "organization"
            } else {
                "workspace"
            };
            return Err(Denial::Because(format!(
                "runbell listens only to members of its own Slack {home}."
            )));
        }
        let team = person.teams.last().filter(|_| app.is_enterprise_install);
        let groups = self.groups(team.map(String::as_str)).await?;
        let (mut rules, mut doubtful, mut refusal) = (Vec::new(), Vec::new(), None);
        for rule in &self.settings.approvers {
            match self.names(rule, &person.id, &groups).await {
                Ok(true) => rules.push(rule),
                Ok(false) if rule.is_for_everybody => doubtful.push(rule),
                Ok(false) => {}
                Err(error @ client::Error::Refused(_)) => {
                    refusal = refusal.or(rule.is_for_everybody.then_some(error));
                    doubtful.push(rule);
                }
                Err(error) => return Err(error.into()),
            }
        }
        if rules.is_empty() {
            refusal.map_or(Ok(()), Err)?;
            let id = &person.id;
            return Err(Denial::Because(format!(
                "You are not one of runbell's approvers. An operator can add {id} to slack.approvers."
            )));
        }
        Ok(Rights {
            slack: self,
            person,
            grants: Grants { rules, doubtful },
        })
    }

    /// An error if that depends on something that Slack does not tell.
    async fn names(
        &self,
        rule: &Rule,
        user: &SlackId,
        groups: &HashMap<SlackId, Members>,
    ) -> client::Result<bool> {
        let mut lists = rule.groups.iter().filter_map(|group| groups.get(group));
        let is_in_a_group = lists
            .clone()
            .flatten()
            .any(|members| members.iter().any(|it| it == user.as_str()));
        if rule.users.contains(user) || is_in_a_group {
            return Ok(true);
        }
        if rule.is_for_everybody
            && self
                .account(user)
                .await?
                .is_full_member(self.client.installation().await?)
        {
            return Ok(true);
        }
        lists
            .find_map(|members| members.clone().err())
            .map_or(Ok(false), Err)
    }
}

impl Rights<'_> {
    pub async fn refresh_name_of(&self, services: &Services, run: &RunId) -> runtime::Result<()> {
        match self.grants.depend_on_names() {
            true => {
                services
                    .access
                    .refresh_name_of(run, services.runtime.interests().index)
                    .await
            }
            false => Ok(()),
        }
    }

    pub fn principal_in(&self, workspace: &Workspace) -> Result<Principal, Denial> {
        let name = actor_name(self.person.name.as_deref(), &self.person.id);
        let principal = self.grants.principal_in(
            workspace,
            &self.person.id,
            name,
            &self.slack.settings.directory,
        );
        principal
            .ok_or_else(|| Denial::Because(format!("You are not an approver for {workspace}.")))
    }

    /// The run, and the person as a principal that has the action's scope there. It makes no call about the run.
    pub async fn admit(
        &self,
        services: &Services,
        id: &RunId,
        action: Action,
    ) -> Result<(Principal, Run), Denial> {
        let run = services.tracking.run(&Permit::for_messages(), id).await?;
        let (principal, channel) = (self.principal_in(&run.workspace), &self.person.channel);
        if principal.is_err()
            && !self
                .slack
                .reaches(&services.reports, channel, place_of(&run))
                .await
        {
            // It has been renamed, and its new name is none of this channel's business.
            return Err(Denial::Because(
                "You are not an approver for that workspace.".to_owned(),
            ));
        }
        let principal = principal?;
        authorize(&principal, action.scope())?;
        Ok((principal, run))
    }

    /// Finds out whose run it is only if the gate needs to know.
    pub async fn permit(
        &self,
        services: &Services,
        id: &RunId,
        action: Action,
        key: &IdempotencyKey,
    ) -> Result<Permit<Ask>, Denial> {
        let (principal, _) = self.admit(services, id, action).await?;
        let authorship = match authorize(&principal, Ask::from(action)) {
            // A repeat only gets the answer of the first request, which has passed this check.
            Err(Denied::UnknownAuthor) if key.is_used(&principal, &services.runtime).await? => {
                Authorship::Others
            }
            Err(Denied::UnknownAuthor) => {
                let authors = services
                    .reports
                    .authors(&Permit::for_messages(), id)
                    .await?;
                self.slack
                    .settings
                    .people
                    .authorship(&self.person.id, &authors)
            }
            permit => return Ok(permit?),
        };
        Ok(authorize(&principal, Ask { action, authorship })?)
    }
}
