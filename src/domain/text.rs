//! Small helps with text for people.

use std::time::Duration;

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

/// A duration in its two largest units.
pub fn length(duration: Duration) -> String {
    match duration.as_secs() {
        0 => "<1s".to_owned(),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// The same for a statistic that may have no value.
pub fn seconds(seconds: Option<u32>) -> String {
    seconds.map_or("-".to_owned(), |it| length(Duration::from_secs(it.into())))
}

pub fn percentage(share: Option<f64>) -> String {
    share.map_or("-".to_owned(), |it| format!("{:.1}%", it * 100.0))
}

/// "a", "a and b", "a, b and c".
pub fn listed(items: &[impl AsRef<str>], conjunction: &str) -> String {
    match &Vec::from_iter(items.iter().map(AsRef::as_ref))[..] {
        [first @ .., last] if !first.is_empty() => {
            format!("{} {conjunction} {last}", first.join(", "))
        }
        few => few.concat(),
    }
}

/// The first few, and how many more: "a, b and 3 more".
pub fn some_of(names: impl IntoIterator<Item = impl ToString>, most: usize) -> String {
    let mut names = names.into_iter();
    let mut shown = Vec::from_iter(names.by_ref().take(most).map(|it| it.to_string()));
    shown.extend(
        Some(names.count())
            .filter(|it| *it > 0)
            .map(|it| format!("{it} more")),
    );
    listed(&shown, "and")
}

/// Replaces whatever could move the cursor, restyle the terminal or reorder the text.
pub fn inert(text: &str) -> String {
    let replace = |c: char| match c {
        '\t' | '\n' | '\r' => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        _ if c.is_control() => '\u{fffd}',
        _ => c,
    };
    text.chars().map(replace).collect()
}
