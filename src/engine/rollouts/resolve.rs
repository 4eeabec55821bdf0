//! Turns a request into steps, or into the list of everything that is wrong with it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{
    api::{
        Kind, Organization, RolloutRequest, StepRequest, WorkspaceId, WorkspacePattern,
        WorkspaceRef,
    },
    domain::{
        access::Caller,
        names::Place,
        rollout::{Options, Progress, Step, graph},
    },
    engine::{Engine, Error, Result},
    tfe::{Found, Priority, optional},
};

const MOST_STEPS: usize = 2000;
const MOST_EDGES: usize = 100_000;
const MOST_FAULTS: usize = 50;
/// Beyond this many steps, listing an organization is cheaper than asking for each workspace.
const WORTH_A_LIST: usize = 20;

pub struct Resolver<'a> {
    engine: &'a Engine,
    caller: &'a Caller,
    request: &'a RolloutRequest,
    listed: HashMap<String, Vec<Found>>,
    faults: Vec<String>,
    missing_rights: Vec<String>,
}

/// A workspace, and the request's steps that cover it.
struct Node {
    found: Found,
    covered_by: Vec<usize>,
}

impl<'a> Resolver<'a> {
    pub fn new(engine: &'a Engine, caller: &'a Caller, request: &'a RolloutRequest) -> Self {
        Self {
            engine,
            caller,
            request,
            listed: HashMap::new(),
            faults: Vec::new(),
            missing_rights: Vec::new(),
        }
    }

    pub async fn resolve(mut self) -> Result<(Vec<Options>, Vec<Step>)> {
        let too_many =
            || Error::Invalid(format!("steps: a rollout has 1 to {MOST_STEPS} workspaces"));
        if !(1..=MOST_STEPS).contains(&self.request.steps.len()) {
            return Err(too_many());
        }
        let options = self.options();
        let (mut nodes, mut places) = (Vec::<Node>::new(), BTreeMap::<WorkspaceId, usize>::new());
        for (index, step) in self.request.steps.iter().enumerate() {
            for found in self.workspaces_of(index, step).await? {
                let place = *places.entry(found.place.id.clone()).or_insert(nodes.len());
                match nodes.get_mut(place) {
                    Some(node) => node.covered_by.push(index),
                    None => nodes.push(Node {
                        found,
                        covered_by: vec![index],
                    }),
                }
            }
        }
        if nodes.len() > MOST_STEPS {
            return Err(too_many());
        }
        let chosen: Vec<_> = nodes
            .iter()
            .map(|node| self.choose_options(node, &options))
            .collect();
        let mut waits_for = self.edges(&nodes)?;
        if let Err(cycle) = graph::waves(&waits_for) {
            let names = cycle
                .iter()
                .chain(cycle.first())
                .filter_map(|it| nodes.get(*it));
            let names = Vec::from_iter(names.map(|node| node.found.place.workspace.to_string()));
            self.faults
                .push(format!("there is a cycle: {}", names.join(" after ")));
        }
        self.verdict()?;

        if self.request.kind == Kind::Destroy {
            waits_for = graph::reversed(&waits_for);
        }
        let places = nodes.into_iter().map(|node| node.found.place);
        Ok((
            options.into_iter().flatten().collect(),
            by_wave(places.zip(chosen), waits_for),
        ))
    }

    fn options(&mut self) -> Vec<Option<Options>> {
        if let Err(fault) = self.request.check_defaults() {
            // Said once, and not for every step.
            self.faults.push(fault);
            return Vec::new();
        }
        let mut scopes = BTreeSet::new();
        let of_step = |(index, step)| {
            let request = self.request.operation_for(step);
            let options = request.and_then(|it| {
                Ok(Options {
                    spec: it.spec()?,
                    force: it.force,
                })
            });
            let options = options
                .map_err(|fault| self.faults.push(format!("steps[{index}]: {fault}")))
                .ok()?;
            scopes.extend(
                options
                    .spec
                    .scopes()
                    .filter(|scope| !self.caller.has(*scope)),
            );
            Some(options)
        };
        let options = self.request.steps.iter().enumerate().map(of_step).collect();
        self.missing_rights.extend(
            scopes
                .into_iter()
                .map(|scope| Error::MissingScope(scope).to_string()),
        );
        options
    }

    async fn workspaces_of(&mut self, index: usize, step: &StepRequest) -> Result<Vec<Found>> {
        let found = match selector(self.request, step) {
            Ok(Selector::One(workspace)) => self.one(&workspace).await?,
            Ok(Selector::Many(organization, pattern)) => {
                let mut all = self.list(&organization).await?.to_vec();
                all.retain(|it| {
                    pattern
                        .as_ref()
                        .is_none_or(|pattern| pattern.matches(&it.place.workspace))
                });
                all
            }
            Err(fault) => {
                self.faults.push(format!("steps[{index}]: {fault}"));
                return Ok(Vec::new());
            }
        };
        let has_tag = |it: &Found| {
            step.tag
                .as_ref()
                .is_none_or(|tag| it.tags.iter().any(|own| own.eq_ignore_ascii_case(tag)))
        };
        let (seen, hidden): (Vec<_>, Vec<_>) = found
            .into_iter()
            .filter(has_tag)
            .partition(|it| self.caller.sees(&it.place.workspace));
        let tag = step.tag.as_ref().map(|tag| format!("with the tag {tag}"));
        let what = Vec::from_iter(step.workspace.clone().into_iter().chain(tag)).join(" ");
        if seen.is_empty() {
            self.faults.push(format!("steps[{index}]: there is no workspace {what} that both this token and runbell's TFE token may see"));
        } else if !hidden.is_empty() {
            // Leaving them out in silence would be half a rollout that calls itself done.
            self.missing_rights.push(format!(
                "steps[{index}]: {what} also covers workspaces outside this token's"
            ));
        }
        Ok(seen)
    }

    async fn one(&mut self, workspace: &WorkspaceRef) -> Result<Vec<Found>> {
        if let WorkspaceRef::Name(name) = workspace
            && self.request.steps.len() > WORTH_A_LIST
        {
            let (key, all) = (name.key(), self.list(name.organization()).await?);
            return Ok(Vec::from_iter(
                all.iter()
                    .find(|it| it.place.workspace.key() == key)
                    .cloned(),
            ));
        }
        match self.engine.find_workspace(self.caller, workspace).await {
            Err(Error::NotFound(_)) => Ok(Vec::new()),
            found => Ok(vec![found?]),
        }
    }

    async fn list(&mut self, organization: &Organization) -> Result<&[Found]> {
        if !self.listed.contains_key(&organization.key()) && self.caller.may_see_in(organization) {
            let session = self.engine.session(organization, Priority::Person)?;
            let all = optional(session.workspaces(organization).await)?;
            self.listed
                .insert(organization.key(), all.unwrap_or_default());
        }
        Ok(self
            .listed
            .get(&organization.key())
            .map_or(&[], Vec::as_slice))
    }

    /// A step that names the workspace wins over patterns and tags.
    fn choose_options(&mut self, node: &Node, options: &[Option<Options>]) -> usize {
        let is_exact = |index: &usize| {
            (self.request.steps.get(*index))
                .is_some_and(|it| matches!(selector(self.request, it), Ok(Selector::One(_))))
        };
        let exact: Vec<_> = node.covered_by.iter().copied().filter(is_exact).collect();
        let (claims, workspace) = (
            if exact.is_empty() {
                &node.covered_by
            } else {
                &exact
            },
            &node.found.place.workspace,
        );
        if let [first, second, ..] = claims.as_slice() {
            self.faults.push(format!("{workspace} is in both steps[{first}] and steps[{second}]; give it one step of its own"));
        }
        let chosen = claims.first().copied().unwrap_or_default();
        if options
            .get(chosen)
            .and_then(Option::as_ref)
            .is_some_and(|it| node.found.forbids(&it.spec))
        {
            self.missing_rights.push(format!(
                "runbell's TFE token may not {} {workspace}",
                self.request.kind
            ));
        }
        chosen
    }

    /// A workspace comes after whatever any step that covers it says.
    fn edges(&mut self, nodes: &[Node]) -> Result<Vec<Vec<usize>>> {
        let steps = &self.request.steps;
        let keys: Vec<_> = nodes
            .iter()
            .map(|node| node.found.place.workspace.key())
            .collect();
        let named = |text: &str| -> Vec<usize> {
            let (key, pattern) = (
                text.to_lowercase(),
                text.parse::<WorkspacePattern>()
                    .ok()
                    .filter(|_| text.contains('*')),
            );
            let has_name = |index: &usize| {
                steps
                    .get(*index)
                    .is_some_and(|step| step.name.as_deref() == Some(text))
            };
            let is_named = |(_, (node, own)): &(usize, (&Node, &String))| {
                let place = &node.found.place;
                **own == key
                    || place.id.as_str() == text
                    || node.covered_by.iter().any(has_name)
                    || pattern
                        .as_ref()
                        .is_some_and(|it| it.matches(&place.workspace))
            };
            nodes
                .iter()
                .zip(&keys)
                .enumerate()
                .filter(is_named)
                .map(|(index, _)| index)
                .collect()
        };
        let (mut waits_for, mut count) = (vec![BTreeSet::new(); nodes.len()], 0);
        for (index, step) in steps.iter().enumerate() {
            for text in &step.after {
                let earlier = named(text);
                // A step that covers no workspace has a fault of its own.
                let is_a_step =
                    |it: &StepRequest| [&it.name, &it.workspace].contains(&&Some(text.clone()));
                if earlier.is_empty() && (self.faults.is_empty() || !steps.iter().any(is_a_step)) {
                    self.faults.push(format!(
                        "steps[{index}]: `after` names {text}, which is not in this rollout"
                    ));
                }
                let own = waits_for
                    .iter_mut()
                    .zip(nodes)
                    .enumerate()
                    .filter(|(_, (_, node))| node.covered_by.contains(&index));
                for (place, (edges, _)) in own {
                    // A pattern, on either side, may happen to cover the step itself.
                    let is_exact = matches!(selector(self.request, step), Ok(Selector::One(_)))
                        && !text.contains('*');
                    edges.extend(earlier.iter().filter(|other| **other != place || is_exact));
                    count += earlier.len();
                }
                if count > MOST_EDGES {
                    return Err(Error::Invalid(format!(
                        "steps: a rollout has at most {MOST_EDGES} dependencies"
                    )));
                }
            }
        }
        Ok(waits_for.into_iter().map(Vec::from_iter).collect())
    }

    fn verdict(&mut self) -> Result<()> {
        let is_about_rights = !self.missing_rights.is_empty();
        let mut all = [
            std::mem::take(&mut self.missing_rights),
            std::mem::take(&mut self.faults),
        ]
        .concat();
        if all.len() > MOST_FAULTS {
            let more = all.split_off(MOST_FAULTS).len();
            all.push(format!("… and {more} more"));
        }
        match all.join("\n") {
            text if text.is_empty() => Ok(()),
            text if is_about_rights => Err(Error::Forbidden(text)),
            text => Err(Error::Invalid(text)),
        }
    }
}

enum Selector {
    One(WorkspaceRef),
    Many(Organization, Option<WorkspacePattern>),
}

fn selector(request: &RolloutRequest, step: &StepRequest) -> std::result::Result<Selector, String> {
    let organization = step.organization.as_ref().or(request.organization.as_ref());
    match (step.workspace.as_deref(), &step.tag, organization) {
        (Some(pattern), ..) if pattern.contains('*') => {
            let organization = pattern
                .split_once('/')
                .map(|(name, _)| name)
                .filter(|name| !name.contains('*'));
            let both = organization
                .and_then(|name| name.parse().ok())
                .zip(pattern.parse().ok());
            let (organization, pattern) =
                both.ok_or("a pattern starts with its organization, as in acme/service-*")?;
            Ok(Selector::Many(organization, Some(pattern)))
        }
        (Some(name), ..) => name
            .parse()
            .map(Selector::One)
            .map_err(|error| error.to_string()),
        (None, Some(_), Some(organization)) => Ok(Selector::Many(organization.clone(), None)),
        (None, Some(_), None) => {
            Err("a `tag` needs an `organization`, here or for the whole rollout".to_owned())
        }
        (None, None, _) => Err("give a `workspace` or a `tag`".to_owned()),
    }
}

/// Within a wave, the request's order is kept.
fn by_wave(steps: impl Iterator<Item = (Place, usize)>, waits_for: Vec<Vec<usize>>) -> Vec<Step> {
    let waves = graph::waves(&waits_for).unwrap_or_default();
    let step = |(((place, options), waits_for), wave)| Step {
        place,
        options,
        waits_for,
        wave,
        progress: Progress::default(),
    };
    let mut steps: Vec<_> = steps
        .zip(waits_for)
        .zip(waves)
        .map(step)
        .enumerate()
        .collect();
    steps.sort_by_key(|(_, step)| step.wave);
    let moved_to: HashMap<_, _> = steps
        .iter()
        .enumerate()
        .map(|(new, (old, _))| (*old, new))
        .collect();
    let renumbered = |(_, mut step): (usize, Step)| {
        step.waits_for = step
            .waits_for
            .iter()
            .filter_map(|old| moved_to.get(old).copied())
            .collect();
        step
    };
    steps.into_iter().map(renumbered).collect()
}
