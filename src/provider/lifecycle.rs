//! When a resource starts a run, and what Terraform records of it.
//!
//! Each request is named after the resource's last recorded `id` and its inputs. So an apply that
//! was cut short asks for the same revision again and joins its run, while inputs that go back to
//! an earlier value make a new one. A refresh that finds a request under the recorded `id` knows
//! that Terraform never saw it succeed.

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{
    arguments::Arguments,
    diagnostic::{Diagnostic, Diagnostics, Result},
    moved,
    object::Object,
    rollout, run,
    schema::Schema,
    session::{Provider, Session},
    value::Value,
};
use crate::api;

/// When one of these changes, a run starts. A resource has only some of them.
const INPUTS: [&str; 5] = ["triggers", "variables", "targets", "steps", "organization"];

#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    Run,
    Rollout,
}

/// The `state` attribute.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    /// Imported or moved: the next apply records the arguments, and starts nothing.
    Imported,
    /// A later apply or destroy has begun, so the workspace may not have the recorded inputs.
    #[default]
    Incomplete,
    #[serde(untagged)]
    #[strum(transparent)]
    Service(api::State),
}

impl From<State> for Value {
    fn from(state: State) -> Self {
        Some(state).into()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Recorded {
    pub id: String,
    pub state: State,
}

impl Recorded {
    /// Whether the service may know more than the state, as after `wait = false`.
    pub fn is_under_way(&self) -> bool {
        matches!(self.state, State::Service(it) if !it.is_final())
    }

    pub fn is_followed_by(&self, reference: Option<&str>) -> bool {
        reference.is_some_and(|it| it.starts_with(&self.reference("")))
    }

    fn reference(&self, purpose: &str) -> String {
        format!("terraform:{}:{purpose}", self.id)
    }
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Run, Self::Rollout];

    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "runbell_run",
            Self::Rollout => "runbell_rollout",
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|it| it.name() == name);
        found.ok_or_else(|| Diagnostic::error("No such resource", name))
    }

    pub fn schema(self) -> Schema {
        match self {
            Self::Run => run::schema(),
            Self::Rollout => rollout::schema(),
        }
    }

    /// Terraform asks again as values become known.
    pub fn validate(self, config: &Object, notes: &mut Diagnostics) -> Result<()> {
        for attribute in config.each() {
            notes.unless_failed(Arguments::check(&attribute));
            let own = match self {
                Self::Run => run::check(&attribute, notes),
                Self::Rollout => rollout::check(&attribute),
            };
            notes.unless_failed(own);
        }
        match notes.has_errors() {
            true => Ok(()),
            false => config.read::<Arguments>()?.check_together(),
        }
    }

    pub fn import(self, id: &str) -> Result<Object> {
        let mut state = self.imported();
        match self {
            Self::Run => run::import(&mut state, id)?,
            Self::Rollout => rollout::import(&mut state, id)?,
        }
        Ok(state)
    }

    pub fn take_over(self, source_type: &str, source: &[u8]) -> Result<Object> {
        let mut state = self.imported();
        moved::take_over(self, source_type, source, &mut state)?;
        Ok(state)
    }

    fn imported(self) -> Object {
        let mut state = self.schema().blank();
        state.set("state", State::Imported);
        state
    }

    /// It never finds a resource gone: the service forgets old operations, and cannot tell a
    /// deleted workspace from one that a token may no longer see.
    pub async fn refresh(
        self,
        provider: &Provider,
        mut state: Object,
        notes: &mut Diagnostics,
    ) -> Result<Object> {
        let mut session = provider.session(&state, notes)?;
        let refresh = async {
            match self {
                Self::Run => run::refresh(&mut session, &mut state).await,
                Self::Rollout => rollout::refresh(&mut session, &mut state).await,
            }
        };
        provider.unless_stopped(refresh).await?;
        Ok(state)
    }

    /// It never asks for a replacement, since that would be a destroy.
    pub fn plan(
        self,
        prior: Option<Object>,
        proposed: Option<Object>,
        notes: &mut Diagnostics,
    ) -> Result<Option<Object>> {
        let Some(mut planned) = proposed else {
            if let Some(prior) = prior
                && prior.read::<Arguments>()?.destroy
            {
                notes.push(match self {
                    Self::Run => run::destroy_warning(&prior)?,
                    Self::Rollout => rollout::destroy_warning(&prior)?,
                });
            }
            return Ok(None);
        };
        match prior {
            Some(prior) if !self.needs_run(&prior, &planned)? => {
                if prior.read::<Recorded>()?.state == State::Imported {
                    planned.set("state", State::Service(api::State::Succeeded));
                }
                run::plan_secrets(&prior, &mut planned);
            }
            _ => (self.schema().computed()).for_each(|name| planned.set(name, Value::Unknown)),
        }
        Ok(Some(planned))
    }

    fn needs_run(self, prior: &Object, proposed: &Object) -> Result<bool> {
        if self == Self::Run && !run::has_same_workspace(prior, proposed)? {
            return Ok(true);
        }
        Ok(match prior.read::<Recorded>()?.state {
            State::Imported => false,
            State::Incomplete | State::Service(api::State::Failed | api::State::Canceled) => true,
            State::Service(_) => {
                !matches!(proposed.get("always"), Value::Null | Value::Bool(false))
                    || digest(proposed).is_none_or(|it| Some(it) != digest(prior))
            }
        })
    }

    /// Returns what Terraform is to record, also after an error.
    pub async fn apply(
        self,
        provider: &Provider,
        prior: Option<Object>,
        planned: Option<Object>,
        notes: &mut Diagnostics,
    ) -> Option<Object> {
        let (mut state, mut has_begun) = (planned.clone(), false);
        let change = async {
            let block = planned.as_ref().or(prior.as_ref());
            let Some(block) = block.filter(|it| planned.is_none() || !it.is_known()) else {
                return Ok(());
            };
            let mut session = provider.session(block, notes)?;
            let work = self.change(&mut session, prior.as_ref(), state.as_mut());
            let done = provider
                .bound(block.read::<Arguments>()?.timeout, work)
                .await;
            has_begun = session.standing.is_some();
            done.map_err(|why| left_alone(why, session.standing))?
        };
        let done = change.await;
        if notes.unless_failed(done).is_some() {
            return state;
        }
        // After a failed creation Terraform would taint whatever it is given, and then destroy it.
        let mut kept = prior?;
        if has_begun {
            kept.set("state", State::Incomplete);
        }
        // Opting out of a destroy must hold even though the run has failed.
        if let Some(planned) = planned.filter(|it| *it.get("destroy") != Value::Bool(true)) {
            kept.set("destroy", planned.get("destroy").clone());
        }
        Some(kept)
    }

    async fn change(
        self,
        session: &mut Session<'_>,
        prior: Option<&Object>,
        planned: Option<&mut Object>,
    ) -> Result<()> {
        let recorded: Recorded = prior.map(Object::read).transpose()?.unwrap_or_default();
        match (planned, prior) {
            (Some(planned), _) if planned.get("id").is_known() => {
                run::read_secrets(session, planned).await
            }
            (Some(planned), _) => {
                let inputs = digest(planned)
                    .ok_or_else(|| Diagnostic::invalid("triggers", "A number is infinite."))?;
                let reference = recorded.reference(&inputs);
                match self {
                    Self::Run => run::apply(session, planned, &reference).await,
                    Self::Rollout => rollout::apply(session, planned, &recorded, &reference).await,
                }
            }
            (None, Some(prior)) if prior.read::<Arguments>()?.destroy => {
                let reference = recorded.reference("destroy");
                match self {
                    Self::Run => run::destroy(session, prior, &reference).await,
                    Self::Rollout => rollout::destroy(session, prior, &reference).await,
                }
            }
            // So that a resource which takes this one's place starts a run.
            (None, _) => match self {
                Self::Run => run::release(session, recorded.id.parse().ok()).await,
                Self::Rollout => rollout::release(session, &recorded.id).await,
            },
        }
    }
}

/// Of the inputs, whatever their types. `None` while one is unknown.
fn digest(block: &Object) -> Option<String> {
    let inputs = INPUTS.map(|name| Some(block.get(name)).filter(|it| !it.is_empty()));
    let digest = Sha256::digest(serde_json::to_vec(&inputs).ok()?);
    Some(hex::encode(digest))
}

fn left_alone(why: String, standing: Option<String>) -> Diagnostic {
    let standing = standing.unwrap_or_else(|| "runbell has not answered yet.".to_owned());
    Diagnostic::error(
        why,
        format_args!(
            "{standing}\n\nWhat runbell has started goes on. Run Terraform again to join it."
        ),
    )
}
