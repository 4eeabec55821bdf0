//! The whole fleet: what needs attention, each workspace, the history and its statistics.
//!
//! Answers come from the database. TFE is only asked to list the workspaces and their notifications.

mod history;
mod sieve;
mod stats;
mod workspaces;

use std::sync::Arc;

pub use self::history::{Question, words_of};
use super::{access::Access, reports::Reports, serving::page_size, tracking::Tracking};
use crate::{
    api::{self, Listed},
    domain::{
        access::{Permit, rights::Read},
        overview::{Attention, Series, Window},
        run::Run,
    },
    runtime::{Result, Runtime},
    tfe::Hook,
};

pub struct Overview {
    pub runtime: Arc<Runtime>,
    pub access: Arc<Access>,
    pub tracking: Arc<Tracking>,
    pub reports: Arc<Reports>,
    /// `None` without a `public_url`, by which our notification configurations are told from others.
    pub hook: Option<Hook>,
}

pub struct Activity {
    pub outcomes: Series<4>,
    /// Of the whole service, like `/metrics`.
    pub traffic: Series<2>,
    /// No webhook about a run or a workspace has ever arrived.
    pub is_new: bool,
}

impl Overview {
    pub async fn get(
        &self,
        principal: &Permit<Read>,
        query: api::OverviewQuery,
    ) -> Result<api::Overview> {
        let question = Question {
            selector: query.selector(),
            ..Question::default()
        };
        let limit = page_size(query.limit, 100)?;
        self.attention(principal, &question, limit, limit).await
    }

    pub async fn attention(
        &self,
        principal: &Permit<Read>,
        question: &Question,
        limit: usize,
        waiting_limit: usize,
    ) -> Result<api::Overview> {
        let search = self.search_for(principal, question).await?;
        let mut reader = self.runtime.store.scan().await?;
        let listed = |(runs, total): (Vec<Run>, _)| Listed {
            items: runs.iter().map(api::Run::summary).collect(),
            total,
        };
        let (drifted, total) = reader.drifted(&search, limit).await?;
        let drifted = drifted.into_iter().map(|it| api::Drift {
            workspace: it.workspace,
            found_at: it.found_at,
            resources: it.resources,
        });
        Ok(api::Overview {
            waiting: listed(
                reader
                    .live_runs(Attention::Person, &search, waiting_limit)
                    .await?,
            ),
            stuck: listed(reader.live_runs(Attention::Stuck, &search, limit).await?),
            failed: listed(reader.failed_runs(&search, limit).await?),
            at_work: listed(reader.live_runs(Attention::AtWork, &search, limit).await?),
            drifted: Listed {
                items: drifted.collect(),
                total,
            },
        })
    }

    pub async fn activity(
        &self,
        principal: &Permit<Read>,
        question: &Question,
        window: Window,
    ) -> Result<Activity> {
        let (search, now) = (
            self.search_for(principal, question).await?,
            self.runtime.now(),
        );
        let mut reader = self.runtime.store.scan().await?;
        Ok(Activity {
            outcomes: reader.outcomes(&search.workspaces, window, now).await?,
            traffic: reader.traffic(window, now).await?,
            is_new: reader.log_bounds().await?.last == api::Cursor(0),
        })
    }
}
