//! Machines, which are known by the claims of a JWT.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use url::Url;

use super::{Grant, Method, Principal, Via};
use crate::domain::{glob, vcs::RepositoryUrl};

/// By name. In a grant the values are patterns.
pub type Claims = BTreeMap<String, String>;

/// What an issuer has said of a machine. It is stored with the machine's work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// Its URL, since its name in the settings can pass to another.
    pub issuer: String,
    /// Only those that grants go by, and those that [`Self::keeps`].
    pub claims: Claims,
}

#[derive(Debug, Clone, PartialEq)]
pub struct MachineGrant {
    pub issuer: String,
    pub claims: Claims,
    pub grant: Grant,
}

impl MachineGrant {
    fn is_for(&self, identity: &Identity) -> bool {
        let has = |(name, pattern): (&String, &String)| {
            identity
                .claims
                .get(name)
                .is_some_and(|it| glob::matches(pattern, it))
        };
        self.issuer == identity.issuer && self.claims.iter().all(has)
    }
}

impl Identity {
    /// Where GitHub and GitLab name whoever started the job.
    const STARTER_CLAIMS: [&str; 2] = ["actor", "user_login"];

    /// Whether we need the claim, whatever the grants go by.
    pub fn keeps(claim: &str) -> bool {
        Self::STARTER_CLAIMS.contains(&claim) || matches!(claim, "repository" | "project_path")
    }

    /// Whether its job runs in this repository. A name alone could be that of a repository on another forge.
    pub fn is_of(&self, repository: &RepositoryUrl) -> bool {
        let Ok(issuer) = self.issuer.parse::<Url>() else {
            return false;
        };
        let host = match issuer.host_str().unwrap_or_default() {
            "token.actions.githubusercontent.com" => "github.com",
            // With data residency. A server of one's own has its issuer on the forge's host.
            host => host.trim_start_matches("token.actions."),
        };
        // GitLab is its own issuer, and can be below a path.
        let on_gitlab = self
            .claims
            .get("project_path")
            .map(|it| format!("{}/{it}", issuer.path().trim_end_matches('/')));
        let path = on_gitlab.as_ref().or(self.claims.get("repository"));
        host == repository.host()
            && path.is_some_and(|it| {
                it.trim_start_matches('/')
                    .eq_ignore_ascii_case(repository.path())
            })
    }

    /// By their name on the forge.
    pub fn starter(&self) -> Option<&String> {
        Self::STARTER_CLAIMS
            .iter()
            .find_map(|it| self.claims.get(*it))
    }

    /// `None` if no grant is for it.
    pub fn principal(self, name: String, grants: &[MachineGrant]) -> Option<Principal> {
        let own = Vec::from_iter(
            grants
                .iter()
                .filter(|it| it.is_for(&self))
                .map(|it| it.grant.clone()),
        );
        (!own.is_empty()).then(|| Principal {
            identity: Some(self),
            method: Method::Jwt,
            ..Principal::granted(name, Via::Api, own)
        })
    }
}

/// An issuer from which every customer of a service can get a token, for any audience.
struct SharedIssuer {
    hosts: &'static [&'static str],
    /// Claims that name an owner by their whole value.
    whole: &'static [&'static str],
    /// Claims that begin with the owner: each with the text before its name, and the mark that ends it.
    leading: &'static [(&'static str, &'static str, char)],
}

const SHARED_ISSUERS: [SharedIssuer; 3] = [
    SharedIssuer {
        hosts: &["token.actions.githubusercontent.com"],
        whole: &[
            "repository_owner_id",
            "repository_id",
            "repository_owner",
            "enterprise_id",
        ],
        leading: &[
            ("repository", "", '/'),
            ("workflow_ref", "", '/'),
            ("sub", "repo:", '/'),
        ],
    },
    SharedIssuer {
        hosts: &["gitlab.com"],
        whole: &["namespace_id", "project_id", "namespace_path"],
        leading: &[
            ("project_path", "", '/'),
            ("namespace_path", "", '/'),
            ("sub", "project_path:", '/'),
        ],
    },
    SharedIssuer {
        hosts: &["app.terraform.io", "app.eu.terraform.io"],
        whole: &[
            "terraform_organization_id",
            "terraform_project_id",
            "terraform_workspace_id",
            "terraform_organization_name",
        ],
        leading: &[
            ("terraform_full_workspace", "organization:", ':'),
            ("sub", "organization:", ':'),
        ],
    },
];

/// A claim to add, if these patterns would let in other customers of a shared issuer.
pub fn missing_owner(issuer: &Url, patterns: &Claims) -> Option<&'static str> {
    // With a path, it is one enterprise's own.
    let host = issuer.host_str().filter(|_| issuer.path() == "/")?;
    let shared = SHARED_ISSUERS.iter().find(|it| it.hosts.contains(&host))?;
    let is_whole = |name: &&str| patterns.get(*name).is_some_and(|it| !it.contains('*'));
    let leads = |(name, before, end): &(&str, &str, char)| {
        let fixed = patterns.get(*name).and_then(|it| it.split('*').next());
        fixed
            .and_then(|it| it.strip_prefix(before))
            .is_some_and(|it| it.contains(*end))
    };
    let is_bound = shared.whole.iter().any(is_whole) || shared.leading.iter().any(leads);
    shared.whole.first().copied().filter(|_| !is_bound)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_of_one_repository_on_its_own_forge() {
        let github = "https://token.actions.githubusercontent.com";
        for (issuer, claim, repository, expected) in [
            (github, "repository", "github.com/acme/infra", true),
            (github, "repository", "github.com/acme/web", false),
            (github, "repository", "gitlab.com/acme/infra", false),
            (
                "https://token.actions.acme.ghe.com",
                "repository",
                "acme.ghe.com/acme/infra",
                true,
            ),
            (
                "https://git.test/_services/token",
                "repository",
                "git.test/acme/infra",
                true,
            ),
            (
                "https://gitlab.com",
                "project_path",
                "gitlab.com/acme/infra",
                true,
            ),
            (
                "https://gitlab.com",
                "project_path",
                "gitlab.com/other/acme/infra",
                false,
            ),
            (
                "https://gitlab.com",
                "project_path",
                "github.com/acme/infra",
                false,
            ),
            (
                "https://git.test/lab",
                "project_path",
                "git.test/lab/acme/infra",
                true,
            ),
            (
                "https://app.terraform.io",
                "sub",
                "app.terraform.io/acme/infra",
                false,
            ),
        ] {
            let identity = Identity {
                issuer: issuer.to_owned(),
                claims: [(claim.to_owned(), "Acme/Infra".to_owned())].into(),
            };
            assert_eq!(
                identity.is_of(&format!("https://{repository}").parse().unwrap()),
                expected,
                "{issuer} {repository}"
            );
        }
    }

    #[test]
    fn a_grant_for_a_shared_issuer_must_name_an_owner_in_full() {
        let (github, gitlab, hcp) = (
            "token.actions.githubusercontent.com",
            "gitlab.com",
            "app.terraform.io",
        );
        for (issuer, name, pattern, is_bound) in [
            (github, "repository_id", "123", true),
            (github, "repository_id", "12*", false),
            (github, "repository", "acme/*", true),
            (github, "repository", "acme*", false),
            (github, "repository", "*/infra", false),
            (github, "sub", "repo:acme@7/*", true),
            (github, "sub", "repo:*:ref:refs/heads/main", false),
            (github, "ref", "refs/heads/main", false),
            // Anybody can call a public workflow.
            (github, "job_workflow_ref", "acme/ci/*", false),
            (
                "token.actions.githubusercontent.com/acme",
                "ref",
                "refs/heads/main",
                true,
            ),
            (gitlab, "namespace_path", "acme", true),
            (gitlab, "namespace_path", "acme*", false),
            (gitlab, "ref_protected", "true", false),
            (hcp, "sub", "organization:acme:*", true),
            (hcp, "sub", "organization:acme*", false),
            (hcp, "terraform_workspace_name", "prod", false),
        ] {
            let patterns = Claims::from([(name.to_owned(), pattern.to_owned())]);
            let missing = missing_owner(&format!("https://{issuer}").parse().unwrap(), &patterns);
            assert_eq!(missing.is_none(), is_bound, "{name} = {pattern}");
        }
    }
}
