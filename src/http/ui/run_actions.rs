//! A run's buttons, why one is missing, and what a click does.

use std::time::Duration;

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    frame::{Answer, Shown},
    notice::Outcome,
    parts::{Question, Tone, button, comment_field, reason},
    session::{Posted, Visitor},
};
use crate::{
    api::{
        Action, Approvals, Details, Part, Phase, Plan, Remark, Run, RunId, Status, Withdrawal,
        text::listed,
    },
    domain::{
        access::{
            Person, Scope, authorize, is_among,
            rights::{Act, Ask, Read, Withdraw},
        },
        action,
        selector::Place,
    },
    http::{App, extract::Id},
    runtime::{self, IdempotencyKey},
    services::actions::cannot_act_in,
    tfe::Priority,
};

#[derive(Deserialize)]
pub struct Click {
    action: Action,
    seen: Status,
    comment: Option<String>,
    #[serde(default)]
    break_glass: bool,
}

#[derive(Deserialize)]
pub struct Nothing {}

pub async fn act(
    State(app): State<App>,
    Shown(Id(id)): Shown<Id<RunId>>,
    Posted(visitor, click): Posted<Click>,
) -> Answer {
    let acted = async {
        let permit = visitor.permit(Ask::from(action::Action::from(click.action)))?;
        let remark = Remark {
            comment: click.comment.clone(),
            break_glass: click.break_glass,
        };
        let (seen, key) = (Some(click.seen.clone()), IdempotencyKey(None));
        app.services
            .actions
            .act(&permit, &id, remark, seen, &key)
            .await
    };
    let acted = acted.await;
    let run = app.services.tracking.run(&visitor.permit(Read)?, &id).await;
    let is_second_click = run.iter().flat_map(|it| &it.decisions).any(|it| {
        (it.action, &it.status, it.by.as_ref())
            == (click.action, &click.seen, Some(&visitor.principal.name))
    });
    let outcome = match is_second_click {
        true => Outcome::Done,
        false => Outcome::of(acted, click.comment),
    };
    Ok(outcome.redirect(&visitor, &format!("/runs/{id}"), stamp(&run?)))
}

pub async fn withdraw(
    State(app): State<App>,
    Shown(Id(id)): Shown<Id<RunId>>,
    Posted(visitor, _): Posted<Nothing>,
) -> Answer {
    let withdrawn = async {
        let (permit, key) = (visitor.permit(Withdraw)?, IdempotencyKey(None));
        app.services
            .policies
            .withdraw(&permit, &id, Withdrawal::default(), &key)
            .await
    };
    let outcome = Outcome::of(withdrawn.await, None);
    let run = app
        .services
        .tracking
        .run(&visitor.permit(Read)?, &id)
        .await?;
    Ok(outcome.redirect(&visitor, &format!("/runs/{id}"), stamp(&run)))
}

pub fn stamp(run: &Run) -> String {
    let approvals = run.approvals.as_ref().map_or(0, |it| it.have);
    format!(
        "{} {} {approvals} {}",
        run.status,
        run.decisions.len(),
        run.freeze.is_some()
    )
}

pub fn awaited_action(run: &Run) -> Action {
    match run.phase {
        Phase::NeedsOverride => Action::Override,
        _ => Action::Confirm,
    }
}

fn verb(action: Action) -> &'static str {
    match action {
        Action::Confirm => "approve",
        other => other.into(),
    }
}

/// How one visitor stands towards one run. It only foresees a refusal; the service decides.
pub struct Standing<'a> {
    visitor: &'a Visitor,
    run: &'a Run,
    place: Place,
    in_settings: Option<&'static str>,
}

impl<'a> Standing<'a> {
    pub async fn of(app: &App, visitor: &'a Visitor, run: &'a Run) -> runtime::Result<Self> {
        let mut place = Place::named(&run.workspace, &run.workspace_id);
        if visitor.principal.goes_by_labels() {
            let described =
                app.services
                    .access
                    .described(place.clone(), Duration::MAX, Priority::Person);
            place = match described.await {
                Err(runtime::Error::Tfe(_)) => place,
                described => described?,
            };
        }
        Ok(Self {
            in_settings: cannot_act_in(&app.services.runtime, &run.workspace),
            visitor,
            run,
            place,
        })
    }

    pub fn obstacle(&self, action: Action) -> Option<String> {
        let by_policy = || self.in_policies().filter(|_| action == Action::Confirm);
        self.in_rights(action).or_else(by_policy)
    }

    fn in_rights(&self, action: Action) -> Option<String> {
        let right = Act {
            action: action.into(),
            place: self.place.clone(),
            is_destroy: self.run.destroy == Some(true),
        };
        let denied = || Some(authorize(&self.visitor.principal, right).err()?.to_string());
        self.in_settings.map(str::to_owned).or_else(denied)
    }

    fn in_policies(&self) -> Option<String> {
        if self.run.freeze.is_some() {
            return Some("the workspace is frozen".to_owned());
        }
        let Approvals {
            have,
            need,
            policies,
            ..
        } = self.run.approvals.as_ref()?;
        let Some(person) = &self.visitor.principal.person else {
            return Some("this token stands for no person".to_owned());
        };
        let lacking = Vec::from_iter(policies.iter().filter(|it| it.have < it.need));
        let is_member = |groups: &[String]| {
            groups.is_empty() || groups.iter().any(|it| person.groups.contains(it))
        };
        if have < need && self.has_approved() {
            Some("you have already approved this plan".to_owned())
        } else if policies.iter().any(|it| it.forbid_own_runs) && self.has_started(person) {
            Some("you started this run, so somebody else has to".to_owned())
        } else if have < need && !lacking.iter().any(|it| is_member(&it.groups)) {
            let groups = Vec::from_iter(lacking.iter().flat_map(|it| &it.groups));
            Some(format!("it waits for members of {}", listed(&groups, "or")))
        } else {
            None
        }
    }

    fn has_approved(&self) -> bool {
        let mut given = self.run.approvals.iter().flat_map(|it| &it.given);
        let person = self.visitor.principal.person.as_ref();
        given.any(|it| person.is_some_and(|person| person.is_called(&it.person)))
    }

    fn has_started(&self, person: &Person) -> bool {
        self.run
            .created_by
            .as_ref()
            .is_some_and(|author| match self.run.operation {
                Some(_) => *author == self.visitor.principal.name || person.is_called(author),
                None => is_among(author, person.tfe.iter().flatten()),
            })
    }

    /// Without `details` it gives only the reasons, since nobody may approve a plan unseen.
    pub fn buttons(&self, details: Option<&Details>) -> Markup {
        let awaited = self.run.needs_person.then(|| awaited_action(self.run));
        let mut wanted = details.map(|it| it.allows.clone()).unwrap_or_default();
        wanted.extend(awaited.filter(|it| !wanted.contains(it)));
        let mut reasons = Vec::<(String, Vec<_>)>::new();
        for action in wanted {
            let in_tfe = || {
                let details = details.filter(|it| !it.allows.contains(&action))?;
                let is_unread = details
                    .findings
                    .unreadable
                    .iter()
                    .any(|it| it.part == Part::Run);
                Some(
                    if is_unread {
                        "runbell cannot read the run in TFE"
                    } else {
                        "TFE does not allow that now"
                    }
                    .to_owned(),
                )
            };
            let Some(why) = in_tfe().or_else(|| self.obstacle(action)) else {
                continue;
            };
            match reasons.iter_mut().find(|it| it.0 == why) {
                Some((_, verbs)) => verbs.push(verb(action)),
                None => reasons.push((why, vec![verb(action)])),
            }
        }
        html! {
            @if let Some(details) = details { (self.questions(details)) }
            @for (why, verbs) in reasons { (reason(&listed(&verbs, "or"), why)) }
        }
    }

    fn questions(
        &self,
        Details {
            findings, allows, ..
        }: &Details,
    ) -> Markup {
        let (visitor, run) = (self.visitor, self.run);
        let (workspace, destroys) = (&run.workspace, run.destroy == Some(true));
        let caution = findings.caution(run).unwrap_or_default();
        let plan = findings.plan.as_ref().map_or(
            "runbell could not read the plan".to_owned(),
            Plan::to_string,
        );
        let effect = format!(
            "{} {workspace}: {plan}. {caution}",
            if destroys { "DESTROYS" } else { "applies" }
        );
        let approval = match run.approvals.as_ref().filter(|it| it.are_far_from_met()) {
            Some(it) => format!(
                "This is approval {} of {}. The last one {effect}",
                it.have + 1,
                it.need
            ),
            None => format!("This {effect}"),
        };
        let questions = [
            (
                Action::Confirm,
                "Approve",
                if destroys { Tone::Bad } else { Tone::Good },
                approval,
            ),
            (
                Action::Override,
                "Override",
                Tone::Bad,
                format!("Your name and your reason go on record. {caution}"),
            ),
            (
                Action::Discard,
                "Discard",
                Tone::Idle,
                format!("Nothing will be applied to {workspace}."),
            ),
            (
                Action::Cancel,
                "Cancel the run",
                Tone::Idle,
                "An apply may stop half done.".to_owned(),
            ),
            (
                Action::ForceCancel,
                "Force-cancel",
                Tone::Bad,
                "Terraform is killed at once, and its state may be lost.".to_owned(),
            ),
        ];
        let path = format!("/runs/{}", run.id);
        let ask = |action: Action, label, tone, warning, breaks_glass: bool| {
            let fields = html! {
                input type="hidden" name="seen" value=(run.status);
                @if breaks_glass { input type="hidden" name="break_glass" value="true"; }
                (comment_field(visitor, action == Action::Override || breaks_glass))
            };
            Question {
                action: action.into(),
                label,
                tone,
                warning,
                fields,
            }
            .ask(visitor, &path)
        };
        let may_confirm =
            allows.contains(&Action::Confirm) && self.in_rights(Action::Confirm).is_none();
        let is_held = run.freeze.is_some() || run.approvals.is_some();
        html! {
            @for (action, label, tone, warning) in questions {
                @if allows.contains(&action) && self.obstacle(action).is_none() { (ask(action, label, tone, warning, false)) }
            }
            @if may_confirm && self.has_approved() {
                (button(visitor, &format!("{path}/withdraw"), "withdraw", "Withdraw my approval", html! {}))
            }
            @if may_confirm && is_held && visitor.principal.check_in(&self.place, Scope::BreakGlass).is_ok() {
                (ask(Action::Confirm, "Break glass", Tone::Bad, format!("This goes around the policies, and everybody is told. It {effect}"), true))
            }
        }
    }
}
