//! Which events a sink wants.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::domain::{
    glob::TypePattern,
    selector::{Place, Selector, Variable, Verdict},
};

#[derive(Debug, Clone, Default)]
pub struct Filter {
    /// Empty means all but the audit log's.
    pub types: Vec<TypePattern>,
    pub selector: Selector,
}

impl Filter {
    /// Whatever its `if` says.
    pub fn judge(&self, kind: &str, place: Option<&Place>) -> Verdict {
        let has_type = TypePattern::any_matches(&self.types, kind);
        match place {
            _ if !has_type => Verdict::No,
            Some(place) => self.selector.covers(place),
            None if self.selector.covers_all() => Verdict::Yes,
            None => Verdict::No,
        }
    }

    pub fn needs_reports(&self) -> bool {
        self.types.iter().any(TypePattern::names_reports) || self.selector.uses(Variable::Report)
    }
}

/// Where an event happened, as its data says.
pub fn place_of(data: &RawValue) -> Option<Place> {
    #[derive(Deserialize)]
    struct Report {
        run: Place,
    }
    let of_report = || serde_json::from_str(data.get()).map(|it: Report| it.run);
    serde_json::from_str(data.get())
        .or_else(|_| of_report())
        .ok()
}
