//! The checks that ask TFE.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{Finding, Observer, policies, run_task};
use crate::{
    api::{Confirm, Workspace},
    app::outside,
    config::Settings,
    domain::{
        coverage::{Flaw, NotificationId, Selection},
        names::Organization,
        operation::Spec,
    },
    runtime::Result,
    services::fleet::{Fleet, Survey},
    tfe::{self, Client, Hook, Priority, Session, TokenKind},
};

pub async fn check(
    settings: &Settings,
    client: &Client,
    asked: &[Organization],
    selection: &Selection,
    observer: &mut impl Observer,
) {
    let Some(session) = client.sessions(Priority::Active).pop() else {
        let detail = "there is no TFE token, so lost webhooks are not made good, and nothing in TFE is checked";
        return observer.found(Finding::warning("token", detail, "set tfe.token"));
    };
    let server = server(session, settings).await;
    let is_away = server.level == super::Level::Fault;
    observer.found(server);
    if is_away {
        return;
    }
    observer.found(clock(client));
    let mut organizations = Vec::from(if asked.is_empty() {
        &settings.sweep.organizations
    } else {
        asked
    });
    let finds_its_own = organizations.is_empty();
    let mut has_listed = false;
    for session in client.sessions(Priority::Active) {
        observer.found(token(session, settings).await);
        if finds_its_own {
            match session.organizations().await {
                Ok(found) => {
                    organizations.extend(found);
                    has_listed = true;
                }
                // The token's own finding has said so.
                Err(tfe::Error::Unauthorized) => {}
                Err(error) => observer.found(Finding::fault(
                    "workspaces",
                    format!("the organizations cannot be listed: {error}"),
                    "try again, or name them",
                )),
            }
        }
    }
    organizations.sort();
    organizations.dedup();
    let hook = match outside::hook(settings) {
        Ok(hook) => hook,
        Err(_) => {
            let fix = "set it to the address at which TFE reaches runbell";
            return observer.found(Finding::fault(
                "workspaces",
                "public_url is not set, so they cannot be checked",
                fix,
            ));
        }
    };
    if has_listed && organizations.is_empty() {
        observer.found(Finding::fault(
            "workspaces",
            "the token shows no organization",
            "add its user or team to one",
        ));
    }
    let mut has_none = !organizations.is_empty();
    let mut policies_in_use = BTreeSet::new();
    for organization in &organizations {
        let exam = Exam {
            settings,
            hook: &hook,
            organization,
        };
        let examined = exam
            .run(client, selection, &mut policies_in_use, observer)
            .await;
        has_none &= matches!(examined, Ok(0));
        if let Err(error) = examined {
            let fix = "check the names, and the token for this organization";
            observer.found(Finding::fault(
                "workspaces",
                format!("{organization}: {error}"),
                fix,
            ));
        }
    }
    if asked.is_empty() && selection.is_of_whole_projects() && selection.projects.is_empty() {
        let unused = policies::unused(&settings.policies, &policies_in_use);
        unused.into_iter().for_each(|it| observer.found(it));
    }
    if has_none {
        observer.found(Finding::fault(
            "workspaces",
            "none that the token may see fits what was asked for",
            "check --project, --workspace and --tag",
        ));
    }
}

async fn server(session: Session<'_>, settings: &Settings) -> Finding {
    let (check, address) = ("tfe", &settings.tfe.address);
    let fix = "check tfe.address, tfe.ca_file, tfe.proxy and the network";
    let server = match session.server().await {
        Ok(server) if server.api_version.is_some() => server,
        Ok(_) | Err(tfe::Error::NotFound) => {
            return Finding::fault(check, format!("{address} does not answer as TFE does"), fix);
        }
        Err(error @ tfe::Error::Unauthorized) => return Finding::fault("token", error, NEW_TOKEN),
        Err(error) => return Finding::fault(check, format!("{address}: {error}"), fix),
    };
    let words = [
        server.name.as_deref().or(Some("Terraform Enterprise")),
        server.release.as_deref(),
    ];
    let detail = format!(
        "{address} is {}",
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    );
    match server.lacks_organization_run_list() {
        true => Finding::warning(
            check,
            format!(
                "{detail}, on which runbell cannot sweep, catch up after downtime or find a commit's runs"
            ),
            "upgrade it to v202409-1 or later",
        ),
        false => Finding::ok(check, detail),
    }
}

pub const TOLERATED_SKEW: SignedDuration = SignedDuration::from_secs(10);

fn clock(client: &Client) -> Finding {
    let (check, fix) = ("clock", "set both machines' clocks by NTP");
    match client.clock.skew() {
        None => Finding::warning(
            check,
            "TFE's answers have no date, so runbell takes its clock to be right",
            fix,
        ),
        Some(skew) if skew.abs() <= TOLERATED_SKEW => {
            Finding::ok(check, "TFE's agrees with this machine's")
        }
        Some(skew) => Finding::warning(
            check,
            format!("TFE's is {}; runbell allows for that", describe_skew(skew)),
            fix,
        ),
    }
}

pub fn describe_skew(skew: SignedDuration) -> String {
    let side = if skew.is_negative() {
        "behind"
    } else {
        "ahead of"
    };
    format!("{} s {side} this machine's", skew.as_secs().abs())
}

const NEW_TOKEN: &str = "make a user or team token, and put it in tfe.token";

async fn token(session: Session<'_>, settings: &Settings) -> Finding {
    match session.token_kind().await {
        Ok((TokenKind::Organization, name)) if !settings.read_only => Finding::fault(
            "token",
            format!("{name} is an organization token, which can neither start nor confirm a run"),
            NEW_TOKEN,
        ),
        Ok((kind, name)) => Finding::ok("token", format!("{kind} of {name}")),
        Err(error) => Finding::fault("token", error, NEW_TOKEN),
    }
}

struct Exam<'a> {
    settings: &'a Settings,
    hook: &'a Hook,
    organization: &'a Organization,
}

impl Exam<'_> {
    /// Returns how many workspaces it covered.
    async fn run(
        &self,
        client: &Client,
        selection: &Selection,
        policies_in_use: &mut BTreeSet<String>,
        observer: &mut impl Observer,
    ) -> Result<usize> {
        let organization = self.organization;
        let session = client.session(organization, Priority::Active);
        let session =
            session.ok_or_else(|| crate::runtime::Error::NoTfeToken(organization.to_string()))?;
        let fleet = Fleet::find(session, self.hook, organization, selection).await?;
        if let Ok(true) = session.has_stacks(organization).await {
            let detail =
                format!("{organization} uses Stacks, whose deployment runs runbell cannot see");
            observer.found(Finding::warning("stacks", detail, "follow those in TFE"));
        }
        if fleet.workspaces.is_empty() {
            return Ok(0);
        }
        let survey = fleet
            .survey(|done| observer.surveyed(done, fleet.workspaces.len()))
            .await?;
        let webhooks = self.webhooks(session, survey.sample.as_ref()).await;
        [webhooks]
            .into_iter()
            .chain(self.rights(&fleet))
            .chain(self.coverage(survey))
            .for_each(|it| observer.found(it));
        let (findings, enforcing) = run_task::check(&fleet, organization, self.settings).await?;
        findings.into_iter().for_each(|it| observer.found(it));
        let around = policies::check(
            session,
            organization,
            &self.settings.policies,
            &fleet.workspaces,
            &enforcing,
            policies_in_use,
        );
        around.await?.into_iter().for_each(|it| observer.found(it));
        Ok(fleet.workspaces.len())
    }

    /// Only TFE can tell whether it reaches us, and only by testing a configuration.
    async fn webhooks(&self, session: Session<'_>, sample: Option<&NotificationId>) -> Finding {
        let (check, url, organization) = ("webhooks", &self.hook.url, self.organization);
        let untested = |why: &str, fix: &str| {
            Finding::warning(
                check,
                format!("whether TFE reaches {url} was not tested: {why}"),
                fix,
            )
        };
        let Some(id) = sample else {
            return untested(
                "no configuration posts there",
                &format!("runbell connect {organization}"),
            );
        };
        match session.verify_subscription(id).await {
            Ok(()) => Finding::ok(
                check,
                format!("TFE reaches {url}, and its signature is accepted"),
            ),
            Err(error) if error.has_status(400) => Finding::fault(
                check,
                format!("TFE's test of {url} failed. {error}"),
                "start runbell, and open that URL to TFE; after a 401, run `runbell connect` with --rotate",
            ),
            Err(error) => untested(
                &error.to_string(),
                "send a test from the configuration's page in TFE",
            ),
        }
    }

    fn rights(&self, fleet: &Fleet) -> Option<Finding> {
        let apply = Spec {
            confirm: Confirm::Auto.into(),
            ..Spec::default()
        };
        let barred = fleet
            .workspaces
            .iter()
            .filter(|it| it.forbids(&apply) && !it.is_local && !self.settings.read_only);
        let fix = "give it write access there, or set read_only";
        about(
            barred.map(|it| it.place.workspace.clone()).collect(),
            |which| Finding::warning("token", format!("it may not apply in {which}"), fix),
        )
    }

    fn coverage(&self, survey: Survey) -> impl Iterator<Item = Finding> {
        let (check, organization) = ("workspaces", self.organization);
        let flawed = survey.flawed.into_iter().map(move |(flaw, workspaces)| {
            let first = match flaw {
                Flaw::Failing(_) => "see that TFE reaches public_url, then run ",
                Flaw::Missing if survey.has_unseen_projects => {
                    "unless a project's configuration that this token cannot see covers them, run "
                }
                _ => "",
            };
            about(workspaces, |which| {
                Finding::fault(
                    check,
                    format!("{flaw}: {which}"),
                    format!("{first}`runbell connect {organization}`"),
                )
            })
        });
        let local = about(survey.local, |which| {
            let fix = "use remote or agent execution, or leave them out with --project, --workspace or --tag";
            Finding::fault(
                check,
                format!("in local mode, which never notifies: {which}"),
                fix,
            )
        });
        let hidden = about(survey.hidden, |which| {
            Finding::fault(
                check,
                format!("the token may not see the notifications of {which}"),
                "run this with an admin's token",
            )
        });
        let inheriting = about(survey.inheriting, |which| {
            let fix = "if the project's notification excludes any of them, run `runbell connect` with --per-workspace";
            Finding::warning(
                check,
                format!(
                    "covered only by their project, whose exclusions runbell cannot see: {which}"
                ),
                fix,
            )
        });
        let sound = Finding::ok(
            check,
            format!("{} connected in {organization}", survey.sound),
        );
        let sound = (survey.sound > 0).then_some(sound);
        flawed.chain([local, hidden, inheriting, sound]).flatten()
    }
}

/// `None` if there are none.
pub(super) fn about(
    workspaces: Vec<Workspace>,
    finding: impl FnOnce(String) -> Finding,
) -> Option<Finding> {
    const NAMED: usize = 5;
    let mut which =
        Vec::from_iter(workspaces.iter().take(NAMED).map(Workspace::to_string)).join(", ");
    if workspaces.len() > NAMED {
        which += &format!(" and {} more", workspaces.len() - NAMED);
    }
    (!workspaces.is_empty()).then(|| Finding {
        workspaces,
        ..finding(which)
    })
}
