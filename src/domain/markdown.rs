//! Other people's text in a forge's Markdown.
//!
//! All of it goes into code, where forges see no markup, mentions or references. Bots and GitLab's quick actions
//! read the raw text, so no `@` starts a word in it, and none of its lines starts a line.

use super::text::cut;

/// With nothing that could end the code around it, or its line.
fn inert(text: &str) -> String {
    let (mut safe, mut previous) = (String::with_capacity(text.len()), ' ');
    for c in text.chars() {
        match c {
            '`' => safe.push('\''),
            '@' if !previous.is_ascii_alphanumeric() => safe.push_str("@\u{200b}"),
            // Line and paragraph separators, and the marks that reorder text.
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => safe.push(' '),
            c if c.is_control() => safe.push(' '),
            c => safe.push(c),
        }
        previous = c;
    }
    safe
}

/// Also for a table's cell, which a bar would end even inside code.
pub fn code(text: &str) -> String {
    format!("`{}`", inert(text).replace('|', "¦"))
}

/// `label` is Markdown, and `url` has been checked to be of the web.
pub fn link(label: &str, url: Option<&str>) -> String {
    let encode = |c: char| match c {
        _ if c.is_ascii_alphanumeric() || "-._~:/?#&=%+".contains(c) => c.to_string(),
        _ => String::from_iter(c.to_string().bytes().map(|byte| format!("%{byte:02X}"))),
    };
    url.map_or(label.to_owned(), |url| {
        format!("[{label}]({})", String::from_iter(url.chars().map(encode)))
    })
}

/// Each line comes after its mark. Forges colour those that have `+` or `-`.
pub fn block(lines: impl IntoIterator<Item = (char, String)>) -> String {
    let lines = lines
        .into_iter()
        .map(|(mark, line)| format!("{mark} {}\n", inert(&line)));
    format!("```diff\n{}```\n", String::from_iter(lines))
}

/// Terraform's errors, without the source lines and the values that it prints with them.
pub fn diagnostics(text: &str, longest: usize) -> String {
    let is_prose = |line: &&str| {
        let line = line.trim_start();
        let is_source = line
            .split_once(':')
            .is_some_and(|it| it.0.parse::<u32>().is_ok());
        !is_source && !line.starts_with(['├', '│'])
    };
    let prose = Vec::from_iter(text.lines().filter(is_prose)).join("\n");
    block(
        cut(&prose, longest)
            .lines()
            .map(|line| ('│', line.to_owned())),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_leave_its_code_mention_anybody_or_start_a_line() {
        let hostile = "a`|\r/merge\u{2028}/close\n```\n@all dev@example.com é@bot";
        assert_eq!(
            code(hostile),
            "`a'¦ /merge /close ''' @\u{200b}all dev@example.com é@\u{200b}bot`"
        );
        assert_eq!(
            diagnostics(hostile, 100),
            "```diff\n│ a'| /merge /close\n│ '''\n│ @\u{200b}all dev@example.com é@\u{200b}bot\n```\n"
        );
        assert_eq!(
            link("x", Some("https://a.test/b)|[c](d @e")),
            "[x](https://a.test/b%29%7C%5Bc%5D%28d%20%40e)"
        );
    }

    #[test]
    fn an_error_loses_its_source_lines_and_values() {
        let error = "Error: Invalid index\n  on main.tf line 7:\n   7:   password = \"hunter2\"\n    ├────\n    │ var.key is \"hunter2\"\nNo such key.";
        assert_eq!(
            diagnostics(error, 100),
            "```diff\n│ Error: Invalid index\n│   on main.tf line 7:\n│ No such key.\n```\n"
        );
    }
}
