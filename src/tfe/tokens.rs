//! The API tokens, which a reload can replace while calls are under way.

use std::{
    collections::BTreeMap,
    sync::{PoisonError, RwLock},
};

use secrecy::SecretString;

use crate::domain::names::Organization;

/// A place for a token. It outlasts the token, so a session always uses the current one.
#[derive(Clone, Copy)]
pub struct Slot(usize);

/// An entry with no organization is for all the others. Entries are never removed.
#[derive(Default)]
pub struct Tokens(RwLock<Vec<(Option<Organization>, Option<SecretString>)>>);

impl Tokens {
    pub fn replace(
        &self,
        default: Option<SecretString>,
        by_organization: BTreeMap<Organization, SecretString>,
    ) {
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let named = by_organization
            .into_iter()
            .map(|(name, token)| (Some(name), token));
        let mut new: BTreeMap<_, _> = named.chain(default.map(|token| (None, token))).collect();
        for (owner, token) in entries.iter_mut() {
            *token = new.remove(owner);
        }
        entries.extend(new.into_iter().map(|(owner, token)| (owner, Some(token))));
    }

    /// Those that have a token of their own.
    pub fn organizations(&self) -> Vec<Organization> {
        self.filled()
            .into_iter()
            .filter_map(|(_, owner)| owner)
            .collect()
    }

    pub(super) fn slot_for(&self, organization: &Organization) -> Option<Slot> {
        let fits = |owner: &Option<Organization>| {
            owner
                .as_ref()
                .is_none_or(|it| it.key() == organization.key())
        };
        let fitting = self.filled().into_iter().filter(|(_, owner)| fits(owner));
        fitting
            .max_by_key(|(_, owner)| owner.is_some())
            .map(|(slot, _)| slot)
    }

    pub(super) fn filled(&self) -> Vec<(Slot, Option<Organization>)> {
        let entries = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let filled = entries
            .iter()
            .enumerate()
            .filter(|(_, (_, token))| token.is_some());
        filled
            .map(|(index, (owner, _))| (Slot(index), owner.clone()))
            .collect()
    }

    pub(super) fn get(&self, slot: Slot) -> Option<SecretString> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(slot.0)?
            .1
            .clone()
    }
}
