//! The text of a pull request's comment.

use std::fmt::{self, Write};

use crate::domain::{
    markdown::{block, code, diagnostics, link},
    names::CommitSha,
    report::Stage,
    resources::Resource,
    text::{counted, listed},
    vcs::{RunOutcome, State, Totals},
};

/// GitHub takes 65,536 characters, and the others more.
const MAX_BYTES: usize = 65_000;
const SHORT_HASH: usize = 7;

pub struct Subject<'a> {
    pub context: &'a str,
    pub head: &'a CommitSha,
    pub is_merged: bool,
    pub shows_errors: bool,
}

/// How much is shown. What is left out is always counted.
#[derive(Clone, Copy, PartialEq)]
struct Detail {
    /// For each workspace, as are the next two.
    others: usize,
    error_length: usize,
    destroyed: usize,
    has_links: bool,
    rows: usize,
}

/// Invisible, and the first line of our comment.
pub fn marker(context: &str) -> String {
    format!("<!-- runbell: {context} -->")
}

/// As much as fits. What is destroyed is the last thing to go.
pub fn render(subject: &Subject<'_>, mut runs: Vec<RunOutcome>) -> String {
    runs.sort_by_cached_key(|it| (urgency(it), it.workspace.key()));
    let urgent = runs
        .iter()
        .filter(|it| urgency(it) <= Urgency::Failed)
        .count();
    let mut detail = Detail {
        others: usize::MAX,
        error_length: 2000,
        destroyed: runs.iter().map(|it| it.destroyed.len()).max().unwrap_or(0),
        has_links: true,
        rows: runs.len(),
    };
    loop {
        let text = Comment {
            subject,
            runs: &runs,
            detail,
        }
        .to_string();
        let less = detail.less(urgent);
        if text.len() <= MAX_BYTES || less == detail {
            return text;
        }
        detail = less;
    }
}

impl Detail {
    /// The first `urgent` rows destroy something or have failed.
    fn less(mut self, urgent: usize) -> Self {
        let fewer = |count: usize| count * 7 / 8;
        match self {
            Self { others: 11.., .. } => self.others = 10,
            Self { others: 1.., .. } => self.others = 0,
            Self {
                error_length: 301..,
                ..
            } => self.error_length = 300,
            Self {
                has_links: true, ..
            } => self.has_links = false,
            Self {
                error_length: 101..,
                ..
            } => self.error_length = 100,
            Self { rows, .. } if rows > urgent => self.rows = fewer(rows).max(urgent),
            Self {
                error_length: 1.., ..
            } => self.error_length = 0,
            Self { destroyed: 1.., .. } => self.destroyed = fewer(self.destroyed),
            _ => self.rows = fewer(self.rows),
        }
        self
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Destroys,
    Failed,
    Unfinished,
    Changes,
    Nothing,
}

fn urgency(it: &RunOutcome) -> Urgency {
    match it.state {
        _ if it.destructions > 0 || it.is_in_doubt => Urgency::Destroys,
        state if state.has_failed() => Urgency::Failed,
        state if !state.has_succeeded() => Urgency::Unfinished,
        State::NoChanges => Urgency::Nothing,
        _ => Urgency::Changes,
    }
}

struct Comment<'a> {
    subject: &'a Subject<'a>,
    runs: &'a [RunOutcome],
    detail: Detail,
}

impl fmt::Display for Comment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Subject {
            context,
            head,
            is_merged,
            ..
        } = self.subject;
        let head = code(head.as_str().get(..SHORT_HASH).unwrap_or_default());
        writeln!(f, "{}", marker(context))?;
        match is_merged {
            true => writeln!(f, "### Terraform runs after the merge of {head}\n")?,
            false => writeln!(f, "### Terraform plans for {head}\n")?,
        }
        if self.runs.is_empty() {
            return writeln!(f, "No workspace has planned this commit yet.");
        }
        self.totals(f)?;
        self.table(f)?;
        self.destructions(f)?;
        self.errors(f)?;
        self.other_changes(f)
    }
}

impl Comment<'_> {
    fn shown(&self) -> impl Iterator<Item = &RunOutcome> + Clone {
        self.runs.iter().take(self.detail.rows)
    }

    fn totals(&self, f: &mut impl Write) -> fmt::Result {
        let Totals {
            workspaces,
            failed,
            at_work,
            waiting,
            in_doubt,
            additions,
            changes,
            destructions,
        } = Totals::of(self.runs);
        let destructions = match destructions {
            0 => "0 to destroy".to_owned(),
            count => format!("**{count} to destroy**"),
        };
        write!(
            f,
            "{}: {additions} to add, {changes} to change, {destructions}.",
            counted(workspaces, "workspace")
        )?;
        let open = [
            (failed, "failed"),
            (at_work, "running"),
            (waiting, "waiting"),
            (in_doubt, "not fully known"),
        ];
        let open = Vec::from_iter(
            open.iter()
                .filter(|it| it.0 > 0)
                .map(|(count, word)| format!("{count} {word}")),
        );
        match open[..] {
            [] => writeln!(f, "\n"),
            _ => writeln!(f, " **{}.**\n", listed(&open, "and")),
        }
    }

    fn table(&self, f: &mut impl Write) -> fmt::Result {
        writeln!(
            f,
            "| Workspace | State | Add | Change | Destroy | Monthly cost | Checks |\n|---|---|--:|--:|--:|--:|---|"
        )?;
        for it in self.shown() {
            let mut workspace = link(
                &name(it),
                it.url.as_deref().filter(|_| self.detail.has_links),
            );
            if it.is_targeted {
                workspace += " (targeted)";
            }
            let plan = it.plan.clone().unwrap_or_default();
            let [additions, changes] = [plan.additions, plan.changes].map(cell);
            let destructions = match it.destructions {
                0 if it.is_in_doubt => "**?**".to_owned(),
                0 => cell(plan.destructions),
                count => format!("**{count}**"),
            };
            let cost = cell(
                it.cost
                    .as_ref()
                    .and_then(|it| it.delta_monthly)
                    .map(|it| it.as_change()),
            );
            writeln!(
                f,
                "| {workspace} | {} | {additions} | {changes} | {destructions} | {cost} | {} |",
                state(it.state),
                cell(it.checks)
            )?;
        }
        let rest = Totals::of(self.runs.iter().skip(self.detail.rows));
        match (
            counted(rest.workspaces, "more workspace"),
            rest.destructions,
            rest.failed + rest.in_doubt,
        ) {
            _ if rest.workspaces == 0 => Ok(()),
            (more, 0, 0) => writeln!(
                f,
                "\nThere is no room for {more}, in which nothing is known to fail or be destroyed."
            ),
            (more, destructions, _) => writeln!(
                f,
                "\n**There is no room for {more}: {destructions} to destroy, {} failed, {} not fully known.**",
                rest.failed, rest.in_doubt
            ),
        }
    }

    fn destructions(&self, f: &mut impl Write) -> fmt::Result {
        let destroying = self
            .shown()
            .filter(|it| it.destructions > 0 || it.is_in_doubt);
        if destroying.clone().next().is_none() {
            return Ok(());
        }
        writeln!(f, "\n#### Destroyed or replaced")?;
        if self.detail.destroyed == 0 && self.runs.iter().any(|it| !it.destroyed.is_empty()) {
            return writeln!(
                f,
                "\n**There is no room for their names. The table counts them.**"
            );
        }
        for it in destroying {
            writeln!(f, "\n{}", name(it))?;
            resources(f, &it.destroyed, self.detail.destroyed, it.destructions)?;
            if it.is_in_doubt {
                writeln!(
                    f,
                    "\n**runbell could not read the whole plan, which may destroy more. Open the run.**"
                )?;
            }
        }
        Ok(())
    }

    fn errors(&self, f: &mut impl Write) -> fmt::Result {
        let mut errors = self
            .shown()
            .filter_map(|it| Some((it, it.error.as_ref()?)))
            .peekable();
        if errors.peek().is_none() {
            return Ok(());
        }
        writeln!(f, "\n#### Errors")?;
        match (self.subject.shows_errors, self.detail.error_length) {
            (false, _) => writeln!(
                f,
                "\nThey are left out because this repository is public. Open the runs."
            ),
            (_, 0) => writeln!(f, "\nThere is no room for them. Open the runs."),
            (_, length) => errors.try_for_each(|(it, error)| {
                write!(f, "\n{}\n{}", name(it), diagnostics(error, length))
            }),
        }
    }

    fn other_changes(&self, f: &mut impl Write) -> fmt::Result {
        let mut changing = self.shown().filter(|it| it.other_changes > 0).peekable();
        if changing.peek().is_none() {
            return Ok(());
        }
        if self.detail.others == 0 {
            let count = self.runs.iter().map(|it| it.other_changes).sum();
            return writeln!(
                f,
                "\nThere is no room to list {}.",
                counted(count, "other change")
            );
        }
        writeln!(f, "\n<details><summary>Other changes</summary>")?;
        for it in changing {
            writeln!(f, "\n{}", name(it))?;
            resources(f, &it.others, self.detail.others, it.other_changes)?;
        }
        writeln!(f, "\n</details>")
    }
}

/// At most `most` of them, of `count` in all.
fn resources(f: &mut impl Write, known: &[Resource], most: usize, count: usize) -> fmt::Result {
    let lines = known
        .iter()
        .take(most)
        .map(|it| (it.action.mark(), it.to_string()));
    let rest = Some(count.saturating_sub(known.len().min(most))).filter(|it| *it > 0);
    match count {
        0 => Ok(()),
        _ => f.write_str(&block(
            lines.chain(rest.map(|it| ('…', format!("and {it} more")))),
        )),
    }
}

fn name(it: &RunOutcome) -> String {
    code(&it.workspace.to_string())
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

fn state(state: State) -> String {
    match state {
        State::Planning => "⏳ planning",
        State::Planned => "✅ planned",
        State::NoChanges => "✅ no changes",
        State::NeedsOverride => "✋ needs an override",
        State::NeedsConfirmation(Some(tally)) => return format!("✋ has {tally} approvals"),
        State::NeedsConfirmation(None) => "✋ needs confirmation",
        State::Frozen => "✋ frozen",
        State::Applying => "⏳ applying",
        State::Applied => "✅ applied",
        State::Failed(Some(Stage::Plan)) => "❌ plan failed",
        State::Failed(Some(Stage::Checks)) => "❌ checks failed",
        State::Failed(Some(Stage::Apply)) => "❌ apply failed",
        State::Failed(None) => "❌ failed",
        State::Discarded => "❌ discarded",
        State::Canceled => "❌ canceled",
        State::Unknown => "❌ outcome unknown",
        State::NoRunYet => "⏳ no run yet",
    }
    .to_owned()
}

#[cfg(test)]
#[path = "comment_tests.rs"]
mod tests;
