//! A rollout as a layered graph.
//!
//! Steps with the same place in the graph share a box. A line that skips a column has a lane of its
//! own there, so that it never passes behind a box and seems to come from it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use maud::{Markup, html};

use super::parts::{Tone, nothing, page_of};
use crate::api::{Rollout, RolloutStep, StepState, text::cut};

const WIDTH: usize = 200;
const HEIGHT: usize = 50;
const LANE: usize = 4;
const GAP: usize = 12;
const COLUMN: usize = WIDTH + 56;
/// Fewer keep a box each.
const MIN_GROUP: usize = 4;
/// More would show nothing but ink.
const MAX_BOXES: usize = 150;

pub fn tone_of(state: StepState) -> Tone {
    match state {
        StepState::Queued | StepState::Running => Tone::Busy,
        StepState::Waiting => Tone::Ask,
        StepState::Succeeded => Tone::Good,
        StepState::Failed => Tone::Bad,
        StepState::Pending | StepState::Canceled | StepState::Skipped => Tone::Idle,
    }
}

/// The steps of each box, by number. Each box comes after all that it waits for.
///
/// Steps share one only if they wait for the same steps and the same steps wait for them, so every line is true of each.
pub fn groups(rollout: &Rollout) -> Vec<Vec<usize>> {
    let after = dependencies(rollout);
    let mut followers = vec![BTreeSet::new(); after.len()];
    for (step, earlier) in after.iter().enumerate() {
        for other in earlier {
            followers.get_mut(*other).map(|it| it.insert(step));
        }
    }
    let mut alike = HashMap::<_, Vec<_>>::new();
    let places = rollout.steps.iter().zip(after.iter().zip(&followers));
    for (number, (step, place)) in places.enumerate() {
        alike.entry((step.wave, place)).or_default().push(number);
    }
    let mut groups = Vec::from_iter(alike.into_values().flat_map(|steps| match steps.len() {
        MIN_GROUP.. => vec![steps],
        _ => steps.into_iter().map(|it| vec![it]).collect(),
    }));
    groups.sort();
    groups
}

fn dependencies(rollout: &Rollout) -> Vec<BTreeSet<usize>> {
    let numbers = HashMap::<_, _>::from_iter(rollout.steps.iter().map(|it| &it.workspace).zip(0..));
    let of = |step: &RolloutStep| {
        step.after
            .iter()
            .filter_map(|it| numbers.get(it).copied())
            .collect()
    };
    rollout.steps.iter().map(of).collect()
}

#[derive(Default)]
struct Layout {
    /// By column and box: the height of the box's middle, or in a later column that of its lane.
    middles: BTreeMap<(usize, usize), usize>,
    /// Each box's.
    columns: Vec<usize>,
    paths: Vec<String>,
}

impl Layout {
    /// Each box has its wave, and the boxes that it waits for.
    fn of(boxes: &[(u32, BTreeSet<usize>)]) -> Self {
        let mut layout = Self::default();
        let (mut last_use, mut wave, mut first_column) = (HashMap::<usize, usize>::new(), 1, 0);
        for (own_wave, after) in boxes {
            if std::mem::replace(&mut wave, *own_wave) != *own_wave {
                first_column = layout.columns.iter().max().map_or(0, |it| it + 1);
            }
            let behind = after.iter().filter_map(|it| layout.columns.get(*it));
            let column = behind.map(|it| it + 1).fold(first_column, usize::max);
            for earlier in after {
                let last = last_use.entry(*earlier).or_default();
                *last = column.max(*last);
            }
            layout.columns.push(column);
        }
        for column in 0..=layout.columns.iter().copied().max().unwrap_or(0) {
            let entries = boxes.iter().zip(&layout.columns).enumerate();
            let entries = entries.filter_map(|(number, ((_, after), own))| match *own {
                own if own == column => Some((number, HEIGHT, after.clone())),
                own if own < column && last_use.get(&number) > Some(&column) => {
                    Some((number, LANE, [number].into()))
                }
                _ => None,
            });
            layout.stack(column, entries.collect());
        }
        layout
    }

    /// Puts each box or lane as near as it can to the lines that come to it.
    fn stack(&mut self, column: usize, entries: Vec<(usize, usize, BTreeSet<usize>)>) {
        let mut entries = Vec::from_iter(entries.into_iter().map(|(number, height, sources)| {
            let from = |source| self.middles.get(&(column.checked_sub(1)?, source)).copied();
            let starts = Vec::from_iter(sources.into_iter().filter_map(from));
            let wanted = starts.iter().sum::<usize>().checked_div(starts.len());
            (wanted.unwrap_or(0), number, height, starts)
        }));
        entries.sort();
        let (left, mut top) = (column * COLUMN, 0);
        for (wanted, number, height, starts) in entries {
            let middle = wanted.max(top + height / 2);
            top = middle + height / 2 + GAP;
            self.middles.insert((column, number), middle);
            let through = if height == LANE { WIDTH } else { 0 };
            self.paths.extend(starts.into_iter().map(|start| {
                let from = left + WIDTH - COLUMN;
                let bend = from.midpoint(left);
                format!("M{from} {start}C{bend} {start} {bend} {middle} {left} {middle}h{through}")
            }));
        }
    }

    fn corner(&self, number: usize) -> Option<(usize, usize)> {
        let column = *self.columns.get(number)?;
        Some((
            column * COLUMN,
            self.middles.get(&(column, number))? - HEIGHT / 2,
        ))
    }
}

pub fn graph(rollout: &Rollout, groups: &[Vec<usize>]) -> Markup {
    if groups.len() > MAX_BOXES {
        return html! { div.graph { (nothing("The steps have too many different dependencies to draw. They are listed below.")) } };
    }
    let numbered = groups
        .iter()
        .enumerate()
        .flat_map(|(number, it)| it.iter().map(move |step| (*step, number)));
    let (box_of, after) = (HashMap::<_, _>::from_iter(numbered), dependencies(rollout));
    let boxes = Vec::from_iter(groups.iter().filter_map(|steps| {
        let first = *steps.first()?;
        let earlier = after
            .get(first)?
            .iter()
            .filter_map(|it| box_of.get(it).copied());
        Some((rollout.steps.get(first)?.wave, earlier.collect()))
    }));
    let layout = Layout::of(&boxes);
    let width = layout.columns.iter().max().map_or(0, |it| it * COLUMN) + WIDTH;
    let height = layout.middles.values().max().unwrap_or(&0) + HEIGHT / 2;
    html! {
        div.graph tabindex="0" role="group" aria-label="The steps, each to the right of those that it waits for" {
            svg width=(width) height=(height) {
                @for path in &layout.paths { path d=(path) {} }
                @for (number, steps) in groups.iter().enumerate() {
                    @let steps = Vec::from_iter(steps.iter().filter_map(|it| rollout.steps.get(*it)));
                    @if let Some((x, y)) = layout.corner(number) {
                        g transform=(format!("translate({x} {y})")) { (node(rollout, number, &steps)) }
                    }
                }
            }
        }
    }
}

fn node(rollout: &Rollout, number: usize, steps: &[&RolloutStep]) -> Markup {
    use StepState::{Canceled, Failed, Pending, Queued, Running, Skipped, Succeeded, Waiting};
    let count = |state| steps.iter().filter(|it| it.state == state).count();
    let states = [
        Failed, Waiting, Running, Queued, Canceled, Pending, Succeeded, Skipped,
    ];
    let states = Vec::from_iter(states.into_iter().filter(|it| count(*it) > 0));
    let (link, title, name, state) = match steps {
        [step] => (
            (step.run.as_ref())
                .map_or_else(|| page_of(&step.workspace), |run| format!("/runs/{run}")),
            step.workspace.to_string(),
            cut(step.workspace.name(), 22),
            step.state.to_string(),
        ),
        _ => {
            let counts =
                Vec::from_iter(states.iter().map(|it| format!("{} {it}", count(*it)))).join(", ");
            let name = format!("{}* ({})", cut(&common_start(steps), 15), steps.len());
            let name = if name.starts_with('*') {
                format!("{} workspaces", steps.len())
            } else {
                name
            };
            (
                format!("/rollouts/{}?group={number}#all", rollout.id),
                counts.clone(),
                name,
                counts,
            )
        }
    };
    let wave = steps
        .first()
        .filter(|_| rollout.waves.is_some())
        .map(|it| format!("wave {} · ", it.wave));
    html! {
        a.(states.first().map_or(Tone::Idle, |it| tone_of(*it))) href=(link) {
            title { (title) }
            rect width=(WIDTH) height=(HEIGHT) rx="8" {}
            text.name x="12" y="21" { (name) }
            text.state x="12" y="39" { (cut(&(wave.unwrap_or_default() + &state), 30)) }
        }
    }
}

/// Of their names, without a part of a number.
fn common_start(steps: &[&RolloutStep]) -> String {
    let mut names = steps.iter().map(|it| it.workspace.name());
    let first = names.next().unwrap_or_default().to_owned();
    let shared = |start: String, name: &str| {
        let pairs = start.chars().zip(name.chars());
        pairs.take_while(|(a, b)| a == b).map(|it| it.0).collect()
    };
    names
        .fold(first, shared)
        .trim_end_matches(char::is_numeric)
        .to_owned()
}
