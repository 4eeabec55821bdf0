//! Builds the services on a runtime, and gives each job to its worker.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, ready},
};
use strum::VariantArray;
use tokio::{sync::Semaphore, task::JoinSet};

use super::reload::Reloadable;
use crate::{
    config::Settings,
    domain::{
        audit::{self, Entry},
        run::Lane,
    },
    http::{App, Capacity},
    runtime::{
        Result, Runtime,
        jobs::{self, Done},
        replicas,
    },
    services::{
        Services,
        access::Access,
        actions::Actions,
        audit::Audit,
        backfill::Backfills,
        commits::Commits,
        delivery::{Context, Delivery},
        feed::Feed,
        housekeeping::Housekeeping,
        operations::{MAX_LARGE_READS, Operations},
        outputs::Outputs,
        overview::Overview,
        policies::Policies,
        reconciler::Reconciler,
        reports::Reports,
        rollouts::Rollouts,
        rules::Rules,
        run_tasks::RunTasks,
        sign_ins::SignIns,
        tracking::Tracking,
    },
    slack,
    store::{Job, JobKind, Lease},
};

/// Everything but the listeners. Dropping it ends every task at once, as a crash would.
pub struct Replica {
    pub app: App,
    /// It ends after `stopping`, once no job is in the middle of a call.
    pub dispatcher: JoinSet<()>,
    /// What each process does for itself. None of these ends.
    pub tasks: JoinSet<()>,
}

impl Replica {
    pub async fn start(
        runtime: Runtime,
        settings: &Settings,
        reloadable: Reloadable,
    ) -> Result<Self> {
        let (runtime, mut tasks) = (Arc::new(runtime), JoinSet::new());
        let services = Arc::new(services(&runtime, settings, &mut tasks));
        let app = App {
            services: services.clone(),
            slack: slack::Current::default(),
            capacity: Capacity::new(settings.max_connections),
            read_timeout: settings.read_timeout,
            idle_timeout: settings.idle_timeout,
            write_timeout: settings.write_timeout,
            takes_token_in_link: settings.is_demo,
        };
        let startup = Entry::new(audit::Action::Startup);
        reloadable.load(&app, startup).await?;
        let (tracking, sweep) = (services.tracking.clone(), settings.sweep.clone());
        let reconciler = Arc::new(Reconciler::new(runtime.clone(), tracking, sweep));
        let workers = Arc::new(Workers {
            app: app.clone(),
            reconciler: reconciler.clone(),
            housekeeping: Housekeeping {
                runtime: runtime.clone(),
                delivery: services.delivery.clone(),
                audit_retention: settings.audit_retention,
            },
            commits: Commits {
                runtime: runtime.clone(),
                reports: services.reports.clone(),
            },
            run_tasks: RunTasks {
                runtime: runtime.clone(),
                policies: services.policies.clone(),
            },
            names_interval: settings.names_interval,
        });
        workers.schedule_recurring_jobs().await?;

        let (kinds, mut dispatcher) = (workers.kinds(), JoinSet::new());
        let work = move |lease| workers.clone().work(lease);
        dispatcher.spawn(jobs::dispatch(runtime.clone(), kinds, work));
        tasks.spawn(async move { reconciler.keep_heartbeat().await });
        tasks.spawn(runtime.store.clone().keep_setting_aside());
        tasks.spawn(slack::keep_connected(services, app.slack.subscribe()));
        match runtime.store.is_shared() {
            true => tasks.spawn(replicas::keep_listening(runtime)),
            false => tasks.spawn(runtime.store.clone().keep_checkpointing()),
        };
        Ok(Self {
            app,
            dispatcher,
            tasks,
        })
    }
}

fn services(runtime: &Arc<Runtime>, settings: &Settings, tasks: &mut JoinSet<()>) -> Services {
    let access = Arc::new(Access::new(
        runtime.clone(),
        settings.sweep.organizations.clone(),
    ));
    let (tracking, commits) = Tracking::new(runtime.clone(), access.clone(), settings.queue_size);
    tasks.spawn(runtime.clone().write_apart(commits));
    let tracking = Arc::new(tracking);
    let reports = Arc::new(Reports::new(
        runtime.clone(),
        access.clone(),
        tracking.clone(),
        settings.reports.timeout,
    ));
    let audit = Arc::new(Audit::new(runtime.clone(), access.clone()));
    tasks.spawn(audit.clone().keep_summing_up());
    let policies = Arc::new(Policies {
        runtime: runtime.clone(),
        access: access.clone(),
        tracking: tracking.clone(),
        reports: reports.clone(),
    });
    let feed = Arc::new(Feed::new(runtime.clone(), access.clone()));
    tasks.spawn(feed.clone().keep_reading());
    let operations = Arc::new(Operations {
        runtime: runtime.clone(),
        access: access.clone(),
        tracking: tracking.clone(),
        settle_time: settings.settle_time,
        allow_uploads_to_vcs: settings.allow_uploads_to_vcs,
        large_reads: Semaphore::new(MAX_LARGE_READS),
    });
    let overview = Arc::new(Overview {
        runtime: runtime.clone(),
        access: access.clone(),
        tracking: tracking.clone(),
        reports: reports.clone(),
        hook: super::outside::hook(settings).ok(),
    });
    let context = Context {
        runtime: runtime.clone(),
        tracking: tracking.clone(),
        reports: reports.clone(),
    };
    let actions = Arc::new(Actions {
        runtime: runtime.clone(),
        access: access.clone(),
        tracking: tracking.clone(),
        reports: reports.clone(),
        policies: policies.clone(),
    });
    let rollouts = Arc::new(Rollouts::new(operations.clone(), reports.clone()));
    Services {
        rules: Rules {
            runtime: runtime.clone(),
            access: access.clone(),
            feed: feed.clone(),
            reports: reports.clone(),
            actions: actions.clone(),
            operations: operations.clone(),
            rollouts: rollouts.clone(),
            current: Default::default(),
            testing: Default::default(),
        },
        sign_ins: SignIns::new(runtime.clone(), access.clone(), audit.clone()),
        outputs: Outputs {
            runtime: runtime.clone(),
            operations: operations.clone(),
            overview: overview.clone(),
        },
        overview,
        backfills: Backfills {
            runtime: runtime.clone(),
            access: access.clone(),
            reports: reports.clone(),
        },
        actions,
        rollouts,
        delivery: Arc::new(Delivery::new(feed.clone(), context)),
        runtime: runtime.clone(),
        access,
        audit,
        policies,
        tracking,
        reports,
        feed,
        operations,
    }
}

struct Workers {
    app: App,
    reconciler: Arc<Reconciler>,
    housekeeping: Housekeeping,
    commits: Commits,
    run_tasks: RunTasks,
    names_interval: Option<Duration>,
}

impl Workers {
    /// A job that these settings turn off is left to any replica that has it on.
    fn kinds(&self) -> Vec<JobKind> {
        let is_on = |kind: &JobKind| match kind {
            JobKind::EarlyChecks => self.has_early_checks(),
            JobKind::Sweep => self.reconciler.sweep.interval.is_some(),
            JobKind::ListNames => self.names_interval.is_some(),
            _ => true,
        };
        JobKind::VARIANTS.iter().copied().filter(is_on).collect()
    }

    fn has_early_checks(&self) -> bool {
        let intervals = &self.app.services.runtime.rules.intervals;
        intervals.notice_within.is_some()
    }

    async fn schedule_recurring_jobs(&self) -> Result<()> {
        let runtime = &self.app.services.runtime;
        let mut work = runtime.begin().await?;
        // On SQLite, any lease is a dead process's. Only its calls to the outside can still be under way.
        if !runtime.store.is_shared() {
            for kind in self
                .kinds()
                .into_iter()
                .filter(|it| !jobs::has_outside_effects(*it))
            {
                work.tx.void_leases(kind, work.now).await?;
            }
        }
        work.schedule(Job::Reads(Lane::Active));
        work.schedule(Job::Reads(Lane::Waiting));
        work.schedule(Job::Retention);
        if self.has_early_checks() {
            work.schedule(Job::EarlyChecks);
        }
        if self.reconciler.sweep.interval.is_some() {
            work.schedule(Job::Sweep);
        }
        if let Some(interval) = self.names_interval {
            work.schedule_at(Job::ListNames, runtime.after(interval));
        }
        work.commit().await
    }

    fn work(self: Arc<Self>, lease: Lease) -> BoxFuture<'static, Done> {
        Box::pin(async move { self.worker_for(&lease).await })
    }

    /// Each is boxed, so that a small job keeps no room for the largest.
    fn worker_for<'a>(&'a self, lease: &'a Lease) -> BoxFuture<'a, Done> {
        let (services, reconciler) = (&*self.app.services, &self.reconciler);
        match (&lease.job, reconciler.sweep.interval, self.names_interval) {
            (Job::Actions(run), ..) => services.actions.work(run, lease).boxed(),
            (Job::Operation(id), ..) => services.operations.work(id, lease).boxed(),
            (Job::Rollout(id), ..) => services.rollouts.work(id, lease).boxed(),
            (Job::Sink(name), ..) => services.delivery.work(name, lease).boxed(),
            (Job::Rule(name), ..) => services.rules.work(name, lease).boxed(),
            (Job::Slack(id), ..) => slack::work(services, &self.app.slack, id).boxed(),
            (Job::Reads(lane), ..) => reconciler.read_due_runs(*lane).boxed(),
            (Job::EarlyChecks, ..) => reconciler.check_early().boxed(),
            (Job::Scan(organization), ..) => reconciler.scan(organization, lease).boxed(),
            (Job::Sweep, Some(interval), _) => reconciler.sweep(interval).boxed(),
            (Job::CheckName(id), ..) => services.access.check_name(id).boxed(),
            (Job::ListNames, _, Some(interval)) => services.access.list_names(interval).boxed(),
            (Job::Index, ..) => services.access.index().boxed(),
            (Job::Survey, ..) => services.overview.survey().boxed(),
            (Job::Report(run), ..) => services.reports.announce(run, lease).boxed(),
            (Job::Review(run), ..) => services.policies.review(run, lease).boxed(),
            (Job::Callback(id), ..) => self.run_tasks.call_back(id, lease).boxed(),
            (Job::CommitRun(run), ..) => self.commits.note_run(run, lease).boxed(),
            (Job::Commit(id), ..) => self.commits.announce(id, lease).boxed(),
            (Job::Backfill(organization), ..) => {
                services.backfills.work(organization, lease).boxed()
            }
            (Job::Retention, ..) => self.housekeeping.apply_retention().boxed(),
            (Job::Sweep | Job::ListNames, ..) => ready(Ok(None)).boxed(),
        }
    }
}
