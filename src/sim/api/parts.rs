//! The resources that belong to a run, and the routes that all of them share.

use super::call::Call;
use super::document::{Answer, Document, Resource};
use super::task_results::FIRST_INSTALLED;
use super::{account, checks, comments, operations, runs};
use crate::sim::model::{Stage, Verdict};
use crate::sim::{Action, Error, Run, Token, World};

/// Each parses from, and converts to, its JSON:API type, which is also its path.
#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Part {
    Plans,
    Applies,
    CostEstimates,
    PolicyChecks,
    TaskStages,
    TaskResults,
    PolicyEvaluations,
    TfPolicyEvaluations,
    RunEvents,
    Comments,
}

/// A run as one token sees it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub world: &'a World,
    pub run: &'a Run,
    pub token: &'a Token,
}

impl Part {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Plans => "plan",
            Self::Applies => "apply",
            Self::CostEstimates => "ce",
            Self::PolicyChecks => "polchk",
            Self::TaskStages => "ts",
            Self::TaskResults => "taskrs",
            Self::PolicyEvaluations => "poleval",
            Self::TfPolicyEvaluations => "tfpoleval",
            Self::RunEvents => "re",
            Self::Comments => "wsc",
        }
    }

    /// A stage and its scripted task's result are numbered by the stage, an event and its comment by the
    /// event's place, and the rest are number 0. See also [`FIRST_INSTALLED`].
    pub fn numbers(self, run: &Run) -> Vec<usize> {
        let single = |exists: bool| Vec::from_iter(exists.then_some(0));
        let stages = run.stages().map(|(stage, _)| stage);
        let events = run.events.iter().enumerate();
        match self {
            Self::Plans | Self::Applies => single(true),
            Self::CostEstimates => single(run.spec.cost.is_some()),
            Self::PolicyChecks => single(run.spec.policy_check.is_some()),
            Self::PolicyEvaluations => single(run.spec.policy_evaluation.is_some()),
            Self::TfPolicyEvaluations => single(run.spec.tf_policy.is_some()),
            Self::TaskStages => stages.map(|stage| stage as usize).collect(),
            Self::TaskResults => stages
                .flat_map(|it| results_of_stage(run, it as usize))
                .collect(),
            Self::RunEvents => events.map(|(number, _)| number).collect(),
            Self::Comments => events
                .filter(|(_, e)| e.comment.is_some())
                .map(|(n, _)| n)
                .collect(),
        }
    }

    pub fn id(self, run: &Run, number: usize) -> String {
        run.id.part(self.prefix(), number)
    }

    pub fn ids(self, run: &Run) -> impl Iterator<Item = String> {
        self.numbers(run)
            .into_iter()
            .map(move |number| self.id(run, number))
    }

    /// The run that the part `id` belongs to, and the part's number.
    pub fn find<'w>(self, world: &'w World, id: &str) -> Result<(&'w Run, usize), Error> {
        let found = Some(world.owner(self.prefix(), id)?);
        found
            .filter(|(run, n)| self.numbers(run).contains(n))
            .ok_or(Error::NotFound)
    }
}

/// The numbers of the task results in the stage of this number.
pub fn results_of_stage(run: &Run, stage: usize) -> Vec<usize> {
    let scripted = Stage::ALL
        .get(stage)
        .and_then(|it| it.task(run))
        .map(|_| stage);
    let installed = run.task_results.iter().zip(FIRST_INSTALLED..);
    let installed = installed.filter(|(it, _)| it.stage as usize == stage);
    scripted
        .into_iter()
        .chain(installed.map(|it| it.1))
        .collect()
}

impl<'a> View<'a> {
    pub fn new(world: &'a World, run: &'a Run, token: &'a Token) -> Self {
        Self { world, run, token }
    }

    pub fn of_part(
        world: &'a World,
        call: Call<'a>,
        part: Part,
        id: &str,
    ) -> Result<(Self, usize), Error> {
        let (run, number) = part.find(world, id)?;
        call.require(call.token.sees(&run.organization))?;
        Ok((Self::new(world, run, call.token), number))
    }

    pub fn resource(
        self,
        part: Part,
        number: usize,
        attributes: impl serde::Serialize,
    ) -> Resource {
        Resource::new(part.into(), part.id(self.run, number), attributes)
    }

    pub fn all(self, part: Part) -> Vec<Resource> {
        let numbers = part.numbers(self.run).into_iter();
        numbers
            .filter_map(|number| self.render(part, number))
            .collect()
    }

    fn render(self, part: Part, number: usize) -> Option<Resource> {
        match part {
            Part::Plans => Some(operations::plan(self)),
            Part::Applies => Some(operations::apply(self)),
            Part::CostEstimates => operations::cost_estimate(self),
            Part::PolicyChecks => checks::policy_check(self),
            Part::TaskStages => checks::task_stage(self, number),
            Part::TaskResults => checks::task_result(self, number),
            Part::PolicyEvaluations => checks::policy_evaluation(self),
            Part::TfPolicyEvaluations => checks::tf_policy_evaluation(self),
            Part::RunEvents => comments::event(self, number),
            Part::Comments => comments::comment(self, number),
        }
    }

    fn included(self, call: Call, part: Part, numbers: &[usize]) -> Result<Vec<Resource>, Error> {
        let known: &[_] = match part {
            Part::TaskStages => &["task_results", "policy_evaluations"],
            Part::RunEvents => &["actor", "comment"],
            _ => &[],
        };
        let related = |name, number: usize| match name {
            "task_results" => {
                let numbers = results_of_stage(self.run, number).into_iter();
                Vec::from_iter(numbers.filter_map(|it| checks::task_result(self, it)))
            }
            "policy_evaluations" if number == Stage::PostPlan as usize => {
                Vec::from_iter(checks::policy_evaluation(self))
            }
            "actor" => Vec::from_iter(
                self.run
                    .events
                    .get(number)
                    .map(|it| account::user(&it.actor)),
            ),
            "comment" => Vec::from_iter(comments::comment(self, number)),
            _ => Vec::new(),
        };
        let names = call.includes(known)?.into_iter();
        Ok(names
            .flat_map(|name| numbers.iter().flat_map(move |&n| related(name, n)))
            .collect())
    }

    fn answer(self, call: Call, part: Part, number: usize) -> Answer {
        Document::new(self.render(part, number).ok_or(Error::NotFound)?)
            .include(self.included(call, part, &[number])?)
            .ok()
    }
}

fn parse(kind: &str) -> Result<Part, Error> {
    kind.parse().map_err(|_| Error::NotFound)
}

pub fn read(world: &World, call: Call, kind: &str, id: &str) -> Answer {
    let part = parse(kind)?;
    let (view, number) = View::of_part(world, call, part, id)?;
    view.answer(call, part, number)
}

pub fn plan_of_run(world: &World, call: Call, run: &str) -> Answer {
    View::new(world, call.run(world, run)?, call.token).answer(call, Part::Plans, 0)
}

pub fn list(world: &World, call: Call, run: &str, kind: &str) -> Answer {
    use Part::*;
    let part = parse(kind)?;
    call.require(matches!(
        part,
        PolicyChecks | TaskStages | TfPolicyEvaluations | RunEvents | Comments
    ))?;
    let view = View::new(world, call.run(world, run)?, call.token);
    let hides_actions = part == Comments && world.options.dialect.no_action_comments;
    let is_hidden = |number: &usize| {
        hides_actions
            && view
                .run
                .events
                .get(*number)
                .is_some_and(|it| it.action.is_some())
    };
    let (numbers, paging) = call.page(
        world,
        part.numbers(view.run)
            .into_iter()
            .filter(|it| !is_hidden(it)),
    );
    let data: Vec<_> = numbers
        .iter()
        .filter_map(|&n| view.render(part, n))
        .collect();
    Document::new(data)
        .include(view.included(call, part, &numbers)?)
        .paged(paging)
        .ok()
}

/// Unlike a run's actions, an override takes effect at once and answers with the resource.
pub fn override_check(world: &mut World, call: Call, kind: &str, id: &str) -> Answer {
    let part = parse(kind)?;
    call.require(call.token.can_override)?;
    let (View { run, .. }, number) = View::of_part(world, call, part, id)?;
    if checks::verdict(run, part, number).ok_or(Error::NotFound)? != Verdict::AwaitingOverride {
        return Err(Error::TransitionNotAllowed);
    }
    let (user, comment) = (&call.token.user, runs::comment(call)?);
    world.act(
        run.id,
        Action::Override,
        user,
        comment,
        std::time::Duration::ZERO,
    )?;
    read(world, call, kind, id)
}
