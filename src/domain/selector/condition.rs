//! A selector's `if`: an expression in [CEL](https://cel.dev).

use std::{
    collections::HashMap,
    fmt,
    str::FromStr,
    sync::{Arc, LazyLock},
};

use cel::{
    Context, Env, IdedExpr, Interrupt, Program, RuntimeOptions, Value,
    common::ast::{EntryExpr, Expr, LiteralValue},
};
use serde_json::{Value as Json, json};
use strum::VariantArray;

use super::Place;
use crate::domain::{names::travels_as_text, text::cut};

const MAX_LENGTH: usize = 2000;
/// The parser's own limit would take more stack than a thread has.
const MAX_DEPTH: u16 = 24;
/// Enough to go through the largest report a few times.
const MAX_ITERATIONS: u64 = 500_000;
/// Each can copy a report's list of resources.
const MAX_SUMS: usize = 8;
const TYPE_NAMES: [&str; 10] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "type",
    "uint",
];

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib().with_optional_support(false);
    environment.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(environment)
});

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Variable {
    Event,
    Report,
    Workspace,
}

/// Of the objects whose fields are always the same.
pub fn fields_of(path: &str) -> Option<impl Iterator<Item = &'static str> + Clone + use<>> {
    let names = match path {
        "event" => "data datacontenttype id sequence source specversion subject time type",
        "report" => {
            "changed_outputs checks commit cost durations error failed_in origin plan resources \
             resources_complete run tags unreadable"
        }
        "report.commit" => "author branch message pull_request repository sha url",
        "report.cost" => {
            "delta_monthly error prior_monthly proposed_monthly status unpriced_resources"
        }
        "report.durations" => "applying planning queued waiting",
        "report.plan" => "additions changes destructions imports status",
        "report.run" => {
            "action approval approvals bypassed created_at created_by decisions destroy final freeze id lost message needs_person operation \
             organization phase plan_only project_id project_name source stale status stuck timeline \
             updated_at url version workspace workspace_id workspace_name"
        }
        "workspace" => "id name organization project project_id tags",
        _ => return None,
    };
    Some(names.split(' '))
}

/// What an expression is asked about. A variable is null where there is no such thing.
#[derive(Default)]
pub struct Subject<'a> {
    /// Both as the API shows them.
    pub event: Json,
    pub report: Json,
    pub place: Option<Place>,
    /// Ends the evaluation with a failure.
    pub interrupt: Option<&'a dyn Interrupt>,
}

impl From<&Place> for Subject<'_> {
    fn from(place: &Place) -> Self {
        Self {
            place: Some(place.clone()),
            ..Self::default()
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

#[derive(Clone)]
pub struct Condition {
    text: String,
    program: Arc<Program>,
    variables: Vec<Variable>,
}

travels_as_text!(Condition);

impl Condition {
    pub fn over_workspace(text: &str) -> Result<Self, Failure> {
        let condition: Self = text.parse()?;
        condition
            .only_over(&[Variable::Workspace])
            .map(|()| condition)
    }

    pub fn uses(&self, variable: Variable) -> bool {
        self.variables.contains(&variable)
    }

    /// Whether the word is anywhere in it, so that it may look at a field of that name.
    pub fn mentions(&self, field: &str) -> bool {
        self.text.contains(field)
    }

    /// Whether it may look at a field that `report` lacks. With `has`, it could then say no in doubt.
    pub fn may_need_more_than(&self, report: &Json) -> bool {
        let mut fields = fields_of("report").into_iter().flatten();
        self.uses(Variable::Report)
            && fields.any(|it| report.get(it).is_none() && self.mentions(it))
    }

    /// For where the other variables would always be null.
    pub fn only_over(&self, allowed: &[Variable]) -> Result<(), Failure> {
        match self.variables.iter().find(|it| !allowed.contains(it)) {
            Some(other) => Err(Failure(format!(
                "there is no `{other}` here; use {}",
                listed(allowed)
            ))),
            None => Ok(()),
        }
    }

    pub fn holds(&self, subject: &Subject<'_>) -> Result<bool, Failure> {
        let mut context = Context::with_env(ENVIRONMENT.clone());
        if let Some(interrupt) = subject.interrupt {
            context.set_interrupt(interrupt);
        }
        for variable in &self.variables {
            let value = match variable {
                Variable::Event => value_of(&subject.event),
                Variable::Report => value_of(&subject.report),
                Variable::Workspace => value_of(&subject.place.as_ref().map_or(Json::Null, shown)),
            };
            context.add_variable_from_value(variable.to_string(), value);
        }
        match self.program.execute(&context) {
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(other) => Err(Failure(format!(
                "it gives a {}, not true or false",
                other.type_of()
            ))),
            Err(error) => Err(Failure(cut(&error.to_string(), 200))),
        }
    }
}

/// What is not yet known is left out, so that an expression over it fails rather than say no.
fn shown(place: &Place) -> Json {
    let mut shown = json!({
        "id": place.workspace_id,
        "name": place.workspace.name(),
        "organization": place.workspace.organization(),
        "project": place.project_name,
        "project_id": place.project_id,
        "tags": place.tags.as_ref().map(|it| it.by_key()),
    });
    if let Some(fields) = shown.as_object_mut().filter(|_| !place.is_described()) {
        fields.retain(|_, value| !value.is_null());
    }
    shown
}

/// The crate's own conversion makes counts unsigned, and CEL cannot add `1` to those.
fn value_of(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(it) => Value::Bool(*it),
        Json::Number(it) => (it.as_i64().map(Value::Int)).unwrap_or_else(|| it.as_f64().into()),
        Json::String(it) => it.as_str().into(),
        Json::Array(items) => Vec::from_iter(items.iter().map(value_of)).into(),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(key, it)| (key.clone(), value_of(it)));
            fields.collect::<HashMap<_, _>>().into()
        }
    }
}

impl FromStr for Condition {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let text = text.trim();
        if !(1..=MAX_LENGTH).contains(&text.len()) {
            return Err(Failure(format!(
                "write an expression of 1 to {MAX_LENGTH} bytes"
            )));
        }
        let parsed = ENVIRONMENT
            .parser()
            .max_recursion_depth(MAX_DEPTH)
            .parse(text);
        let program = parsed
            .and_then(|_| ENVIRONMENT.compile(text))
            .map_err(|errors| {
                let (line, column, message) = match errors.errors.first() {
                    Some(first) => (first.pos.0, first.pos.1, first.msg.as_str()),
                    None => (1, 1, "it cannot be read"),
                };
                pointing(
                    text,
                    line.unsigned_abs(),
                    column.unsigned_abs(),
                    &cut(message, 200),
                )
            })?;
        let references = program.references();
        let free = references.variables();
        if let Some((id, fault)) = first_fault(program.expression(), &free) {
            let (start, _) = program.source_info().offset_for(id).unwrap_or_default();
            let before = text.get(..start as usize).unwrap_or_default();
            let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
            return Err(pointing(text, before.split('\n').count(), column, &fault));
        }
        if sums_in(program.expression()) > MAX_SUMS {
            return Err(Failure(format!("use `+` at most {MAX_SUMS} times")));
        }
        let variables = Vec::from_iter(free.iter().filter_map(|it| it.parse().ok()));
        if variables.is_empty() && !matches!(text, "true" | "false") {
            return Err(Failure(format!(
                "it looks at none of {}",
                listed(Variable::VARIANTS)
            )));
        }
        Ok(Self {
            text: text.to_owned(),
            program: Arc::new(program),
            variables,
        })
    }
}

/// CEL without declared types takes a misspelt name, and would then fail on every event.
fn first_fault(node: &IdedExpr, free: &[&str]) -> Option<(u64, String)> {
    let fault = match &node.expr {
        Expr::Ident(name) if free.contains(&name.as_str()) => {
            let is_known = name.parse::<Variable>().is_ok() || TYPE_NAMES.contains(&name.as_str());
            (!is_known).then(|| {
                let known = listed(Variable::VARIANTS);
                format!("`{name}` is not known; use {known}, and put text in quotes")
            })
        }
        Expr::Select(select) => path_of(&select.operand).and_then(|path| {
            let fields =
                fields_of(&path).filter(|it| !it.clone().any(|field| field == select.field))?;
            Some(format!(
                "`{path}` has no `{}`; use {}",
                select.field,
                listed(fields)
            ))
        }),
        Expr::Call(call) if call.func_name == "matches" => call.args.last().and_then(|pattern| {
            let Expr::Literal(LiteralValue::String(pattern)) = &pattern.expr else {
                return None;
            };
            let tried = regex::Regex::new(pattern);
            tried
                .err()
                .map(|_| "the regular expression cannot be read".to_owned())
        }),
        Expr::Call(call) => {
            let name = &call.func_name;
            let is_operator = !name.starts_with(char::is_alphabetic);
            (!is_operator && ENVIRONMENT.function(name).is_none())
                .then(|| format!("there is no function `{name}`"))
        }
        // Both copy what they are given, so a few of them could fill any memory.
        Expr::Comprehension(it) if builds_values(&it.loop_step, &it.iter_var) => {
            Some("`map` is not available; use `exists`, `all` or `filter`".to_owned())
        }
        Expr::List(_) | Expr::Map(_) | Expr::Struct(_) if !is_constant(node) => {
            Some("a list or a map that is written out may hold only constants".to_owned())
        }
        _ => None,
    };
    let within = || {
        children(node)
            .into_iter()
            .find_map(|it| first_fault(it, free))
    };
    fault.map(|fault| (node.id, fault)).or_else(within)
}

fn path_of(node: &IdedExpr) -> Option<String> {
    match &node.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(it) => Some(format!("{}.{}", path_of(&it.operand)?, it.field)),
        _ => None,
    }
}

/// Whether a loop's step adds anything but its item to its result.
fn builds_values(step: &IdedExpr, item: &str) -> bool {
    let Expr::Call(call) = &step.expr else {
        return false;
    };
    match (call.func_name.as_str(), call.args.as_slice()) {
        ("_?_:_", [_, then, _]) => builds_values(then, item),
        (
            "_+_",
            [
                _,
                IdedExpr {
                    expr: Expr::List(added),
                    ..
                },
            ],
        ) => {
            (added.elements.iter()).any(|it| !matches!(&it.expr, Expr::Ident(name) if name == item))
        }
        _ => false,
    }
}

fn is_constant(node: &IdedExpr) -> bool {
    matches!(node.expr, Expr::Literal(_) | Expr::List(_) | Expr::Map(_))
        && children(node).into_iter().all(is_constant)
}

fn sums_in(node: &IdedExpr) -> usize {
    let is_sum = matches!(&node.expr, Expr::Call(it) if it.func_name == "_+_");
    usize::from(is_sum) + children(node).into_iter().map(sums_in).sum::<usize>()
}

/// What the author wrote of a loop's step. `filter` and `exists_one` put it into a `? :` of their own.
fn test_of(step: &IdedExpr) -> &IdedExpr {
    match &step.expr {
        Expr::Call(it) if it.func_name == "_?_:_" => it.args.first().unwrap_or(step),
        _ => step,
    }
}

fn children(node: &IdedExpr) -> Vec<&IdedExpr> {
    let entries = match &node.expr {
        Expr::Call(it) => return it.target.as_deref().into_iter().chain(&it.args).collect(),
        Expr::Comprehension(it) => return vec![&it.iter_range, test_of(&it.loop_step)],
        Expr::List(it) => return it.elements.iter().collect(),
        Expr::Select(it) => return vec![&it.operand],
        Expr::Map(it) => &it.entries,
        Expr::Struct(it) => &it.entries,
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => return Vec::new(),
    };
    let parts = entries.iter().flat_map(|entry| match &entry.expr {
        EntryExpr::MapEntry(it) => vec![&it.key, &it.value],
        EntryExpr::StructField(it) => vec![&it.value],
    });
    parts.collect()
}

/// Both numbers start at 1.
fn pointing(text: &str, line: usize, column: usize, fault: &str) -> Failure {
    let (line, column) = (line.max(1), column.clamp(1, MAX_LENGTH));
    let shown = text.lines().nth(line - 1).unwrap_or_default();
    Failure(format!(
        "at {line}:{column} of the expression: {fault}\n  {shown}\n  {:>column$}",
        '^'
    ))
}

fn listed(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
    Vec::from_iter(names.into_iter().map(|it| format!("`{it}`"))).join(", ")
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}
