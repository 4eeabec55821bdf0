//! Finding who is behind a run, for `forbid_own_runs`.

use super::Policies;
use crate::{
    domain::{
        access::{Actor, Via},
        approvers::user_in,
        operation::Operation,
        policy::{Author, Authors},
        run::Run,
    },
    runtime::Result,
    tfe::{self, FullRun, Session},
};

/// TFE's words for runs that always have somebody who started them.
const STARTED_BY_HAND: [&str; 5] = [
    "tfe-ui",
    "tfe-api",
    "tfe-configuration-version",
    "terraform",
    "terraform+cloud",
];

impl Policies {
    /// `fresh` has just been read.
    pub(in crate::services) async fn authors(
        &self,
        session: Session<'_>,
        run: &Run,
        fresh: &FullRun,
    ) -> Result<Authors> {
        let mut authors = Authors::default();
        match session.commit(fresh).await {
            Ok(None) => {}
            Ok(Some(commit)) => {
                authors.has_commit = true;
                authors.unknown = commit.author.is_none().then_some("who wrote its commit");
                authors.known.extend(commit.author.map(Author::InVcs));
            }
            Err(tfe::Error::NotFound | tfe::Error::Refused { .. }) => {
                authors.unknown = Some("whether it has a commit")
            }
            Err(error) => return Err(error.into()),
        }

        let mut is_ours = false;
        if let Some(id) = run.operation() {
            let operation = self.runtime.store.read().operation(&id).await?;
            match operation {
                Some(operation) => {
                    is_ours = operation.has_created(&run.id);
                    let actors = self.actors_behind(&operation).await?;
                    authors
                        .known
                        .extend(actors.iter().flat_map(|it| self.author_behind(it)));
                }
                None => authors.unknown = Some("who asked for its operation"),
            }
        }
        // TFE credits an operation's run to runbell's own account.
        if !is_ours {
            let (read, heard) = (&fresh.snapshot.facts.created_by, &run.facts.created_by);
            authors
                .known
                .extend(read.iter().chain(heard).cloned().map(Author::InTfe));
            // A webhook can give a display name, and no username has a space.
            let is_named = read.is_some() || heard.as_ref().is_some_and(|it| !it.contains(' '));
            let has_starter = heard.is_some()
                || fresh
                    .source
                    .as_deref()
                    .is_none_or(|it| STARTED_BY_HAND.contains(&it));
            let is_push =
                authors.has_commit && fresh.source.as_deref() == Some("tfe-configuration-version");
            if has_starter && !is_named && !is_push {
                authors.unknown = Some("who started it");
            }
        }
        Ok(authors)
    }

    /// Whoever has had a say in what it applies.
    async fn actors_behind(&self, operation: &Operation) -> Result<Vec<Actor>> {
        let (mut actors, mut reader) = (
            Vec::from_iter(operation.requesters()),
            self.runtime.store.read(),
        );
        for rollout in &operation.rollouts {
            actors.extend(
                reader
                    .rollout_head(rollout)
                    .await?
                    .and_then(|it| it.starter),
            );
        }
        if let Some(id) = &operation.spec.configuration {
            actors.extend(reader.upload(id, operation.created_at).await?.uploader);
        }
        Ok(actors)
    }

    /// `None` for a machine that acts for nobody in particular.
    fn author_behind(&self, actor: &Actor) -> Option<Author> {
        if actor.via == Via::Slack {
            let id = user_in(&actor.name)?.parse().ok()?;
            let person = self.access.people().in_slack(&id, &actor.name);
            return Some(if person.is_unlinked {
                Author::InSlack(id)
            } else {
                Author::Person(person.name, person.account)
            });
        }
        let starter = actor.identity.as_ref().and_then(|it| it.starter()).cloned();
        // A token may have been given its person since.
        let person = actor
            .login
            .person
            .clone()
            .or_else(|| self.access.person_of_token(actor));
        person
            .map(|name| Author::Person(name, actor.login.account.clone()))
            .or(starter.map(Author::InVcs))
    }
}
