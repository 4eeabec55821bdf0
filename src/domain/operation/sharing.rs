//! Who wants an operation. Requests for the same revision share one.

use serde::{Deserialize, Serialize};

use super::Operation;
use crate::domain::{
    access::{Actor, Identity, Login},
    names::RolloutId,
};

/// Further ones still join, and lend the operation no rights.
const MAX_JOINERS: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sharing {
    /// Somebody wants it outside any rollout. Format 1 did not record that.
    is_wanted_directly: Option<bool>,
    /// If a machine started it.
    #[serde(skip_serializing_if = "Option::is_none")]
    creator: Option<Identity>,
    login: Login,
    joined_by: Vec<Actor>,
    /// Those of the operation's rollouts that have been canceled.
    left_by: Vec<RolloutId>,
}

impl Sharing {
    pub(super) fn new(by: &Actor) -> Self {
        Self {
            creator: by.identity.clone(),
            login: by.login.clone(),
            is_wanted_directly: Some(false),
            ..Self::default()
        }
    }
}

impl Operation {
    pub fn creator(&self) -> Actor {
        Actor {
            name: self.created_by.clone(),
            via: self.created_via,
            identity: self.sharing.creator.clone(),
            login: self.sharing.login.clone(),
        }
    }

    /// Whoever started it, and whoever has joined it.
    pub fn requesters(&self) -> impl Iterator<Item = Actor> + use<> {
        std::iter::once(self.creator()).chain(self.sharing.joined_by.clone())
    }

    /// Notes that `by` wants it, as a step of `rollout` or for its own sake.
    pub fn add_requester(&mut self, by: &Actor, rollout: Option<&RolloutId>) {
        if self.sharing.joined_by.len() < MAX_JOINERS && self.requesters().all(|it| it != *by) {
            self.sharing.joined_by.push(by.clone());
        }
        match rollout {
            None => self.sharing.is_wanted_directly = Some(true),
            Some(rollout) if self.rollouts.contains(rollout) => {
                self.sharing.left_by.retain(|it| it != rollout)
            }
            Some(rollout) => self.rollouts.push(rollout.clone()),
        }
    }

    /// Notes that the rollout no longer wants it, and returns whether anybody else does.
    /// `was_joined` says that the rollout did not create it.
    pub fn leave(&mut self, rollout: &RolloutId, was_joined: bool) -> bool {
        let sharing = &mut self.sharing;
        if !sharing.left_by.contains(rollout) {
            sharing.left_by.push(rollout.clone());
        }
        sharing.is_wanted_directly.unwrap_or(was_joined)
            || self.rollouts.iter().any(|it| !sharing.left_by.contains(it))
    }
}
