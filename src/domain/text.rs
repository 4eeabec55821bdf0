//! Small helps with text for people.

/// At most `longest` characters, the last of which is `…` if some were cut.
pub fn cut(text: &str, longest: usize) -> String {
    match text.chars().nth(longest) {
        Some(_) => text
            .chars()
            .take(longest.saturating_sub(1))
            .chain(['…'])
            .collect(),
        None => text.to_owned(),
    }
}

/// The first line, cut to `longest` characters.
pub fn headline(text: &str, longest: usize) -> String {
    cut(text.lines().next().unwrap_or_default(), longest)
}

/// "1 file", "2 files".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
