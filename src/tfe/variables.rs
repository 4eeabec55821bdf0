//! Run variables: how TFE takes them, and keeping their values out of its errors.

use std::collections::BTreeMap;

use serde_json::Value;

/// So many characters in a row that a value has too are taken for a quotation of it.
const MIN_QUOTE: usize = 6;

/// TFE reads a run variable as HCL. That is JSON, but for templates and two of the escapes.
pub fn hcl(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(hcl)).join(", ")),
        Value::Object(fields) => {
            let fields = fields
                .iter()
                .map(|(key, value)| format!("{} = {}", quoted(key), hcl(value)));
            format!("{{{}}}", Vec::from_iter(fields).join(", "))
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    let escaped: String = text.chars().map(escape).collect();
    format!("\"{}\"", escaped.replace("${", "$${").replace("%{", "%%{"))
}

/// TFE may quote a value whole, in part or as HCL, so every stretch that one of them has is masked.
pub fn redact(error: &str, variables: &BTreeMap<String, Value>) -> String {
    let mut forms = Vec::from_iter(variables.values().map(hcl));
    variables
        .values()
        .for_each(|value| add_leaves(value, &mut forms));
    let letters = Vec::from_iter(error.chars());
    let mut is_quoted = vec![false; letters.len()];
    let mut mask = |start, length| {
        is_quoted
            .iter_mut()
            .skip(start)
            .take(length)
            .for_each(|it| *it = true)
    };

    let all = forms.join("\0");
    for (start, window) in letters.windows(MIN_QUOTE).enumerate() {
        if all.contains(&String::from_iter(window)) {
            mask(start, MIN_QUOTE);
        }
    }
    // A short value counts only where it stands alone.
    let is_word = |index: Option<usize>| {
        index
            .and_then(|it| letters.get(it))
            .is_some_and(|it| it.is_alphanumeric())
    };
    for form in forms.iter().filter(|it| error.contains(*it)) {
        let form = Vec::from_iter(form.chars());
        for (start, window) in letters.windows(form.len().max(1)).enumerate() {
            if window == form
                && !is_word(start.checked_sub(1))
                && !is_word(Some(start + form.len()))
            {
                mask(start, form.len());
            }
        }
    }

    let marked = Vec::from_iter(letters.into_iter().zip(is_quoted));
    let stretch = |letters: &[(char, bool)]| match letters {
        [(_, true), ..] => "[variable]".to_owned(),
        _ => letters.iter().map(|(letter, _)| letter).collect(),
    };
    marked.chunk_by(|a, b| a.1 == b.1).map(stretch).collect()
}

fn add_leaves(value: &Value, leaves: &mut Vec<String>) {
    match value {
        Value::String(text) => leaves.push(text.clone()),
        Value::Number(number) => leaves.push(number.to_string()),
        Value::Array(items) => items.iter().for_each(|it| add_leaves(it, leaves)),
        Value::Object(fields) => fields.values().for_each(|it| add_leaves(it, leaves)),
        Value::Null | Value::Bool(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::redact;

    use serde_json::json;

    #[test]
    fn variables_are_hcl_literals_that_interpolate_nothing() {
        for (value, literal) in [
            (json!("eu-west-1"), r#""eu-west-1""#),
            (json!("a\"b\\c\n\u{8}é"), r#""a\"b\\c\n\u0008é""#),
            (
                json!("${file(\"x\")} %{if} $5"),
                r#""$${file(\"x\")} %%{if} $5""#,
            ),
            (json!([1, -2.5, true, null]), "[1, -2.5, true, null]"),
            (json!({"a b": {"${k}": []}}), r#"{"a b" = {"$${k}" = []}}"#),
        ] {
            assert_eq!(super::hcl(&value), literal);
            hcl_edit::parser::parse_expr(literal).unwrap();
        }
    }

    #[test]
    fn no_form_of_a_value_stays_in_an_error() {
        let variables = serde_json::from_value(serde_json::json!({
            "key": "line one of the key\nline two of the key", "pin": 4711, "db": {"password": "hunter2-hunter2"},
        }));
        let variables = variables.unwrap();
        for (error, redacted) in [
            (
                r#"Bad value "line one of the key\nline two of the key"."#,
                "Bad value [variable].",
            ),
            ("Invalid:line two of th", "Invalid:[variable]"),
            ("pin is 4711, not 47110", "pin is [variable], not 47110"),
            ("got xhunter2-hunter2x", "got x[variable]x"),
            ("The workspace is locked", "The workspace is locked"),
        ] {
            assert_eq!(redact(error, &variables), redacted);
        }
    }
}
