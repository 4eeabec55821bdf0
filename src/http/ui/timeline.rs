//! A run's timeline, as a bar for each phase.

use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    charts::percent,
    parts::{length, tone_of, words},
};
use crate::{
    api::{Run, Source, Step},
    domain::time::TimeExt,
};

/// In percent. TFE's times are whole seconds, so a phase can seem to have taken none.
const THINNEST: f64 = 1.2;

pub fn timeline(run: &Run) -> Markup {
    let steps = run.timeline.as_deref().unwrap_or_default();
    let phases = Vec::from_iter(steps.chunk_by(|a, b| a.phase == b.phase));
    let began = steps.first().map_or(run.created_at, |step| step.at);
    let ended = if run.is_final {
        run.updated_at
    } else {
        Timestamp::now()
    };
    let whole = ended.elapsed_since(began).as_secs_f64().max(1.0);
    let position = |time: Timestamp| {
        (time.elapsed_since(began).as_secs_f64() / whole).min(1.0) * (100.0 - THINNEST)
    };
    let ends = phases
        .iter()
        .skip(1)
        .filter_map(|next| Some(next.first()?.at))
        .chain([ended]);
    let is_read = |step: &Step| step.source == Source::Read;
    html! {
        ol.timeline {
            @for (steps, end) in phases.iter().zip(ends) {
                @if let Some(first) = steps.first() {
                    li.(tone_of(first.phase)) {
                        strong { (words(first.phase)) }
                        svg aria-hidden="true" {
                            rect.read[steps.iter().all(is_read)] x=(percent(position(first.at))) y="1" height="12" rx="3"
                                width=(percent((position(end) - position(first.at)).max(0.0) + THINNEST)) {}
                        }
                        span.quiet { @if !first.phase.is_final() { (length(end.elapsed_since(first.at))) } }
                        p {
                            @for step in *steps {
                                code.read[is_read(step)] title=(step.at.strftime("%Y-%m-%d %H:%M:%S UTC")) {
                                    (step.status) @if is_read(step) { span.hidden { " (found by a read)" } }
                                }
                            }
                        }
                    }
                }
            }
        }
        @if steps.iter().any(is_read) {
            p.quiet.footnote { code.read { "dashed" } " No webhook told of it: a read of the API found it." }
        }
    }
}
