//! Block Kit's documented limits.

use std::collections::HashSet;

use serde_json::Value;

fn is_text(text: &Value, longest: usize) -> bool {
    let length = text["text"].as_str().map_or(0, |text| text.chars().count());
    (text["type"] == "plain_text" || text["type"] == "mrkdwn") && (1..=longest).contains(&length)
}

fn is_plain(text: &Value, longest: usize) -> bool {
    text["type"] == "plain_text" && is_text(text, longest)
}

fn all(list: &Value, most: usize, holds: impl FnMut(&Value) -> bool) -> bool {
    list.as_array()
        .is_some_and(|list| (1..=most).contains(&list.len()) && list.iter().all(holds))
}

fn is_button(button: &Value) -> bool {
    let dialog = &button["confirm"];
    let limits = [("title", 100), ("text", 300), ("confirm", 30), ("deny", 30)];
    is_plain(&button["text"], 75)
        && button["value"].as_str().unwrap_or_default().len() <= 2000
        && (dialog.is_null()
            || limits
                .iter()
                .all(|(part, longest)| is_plain(&dialog[part], *longest)))
}

fn is_block(block: &Value) -> bool {
    let (text, fields, mut ids) = (&block["text"], &block["fields"], HashSet::new());
    match block["type"].as_str().unwrap_or_default() {
        "header" => is_plain(text, 150),
        "section" if fields.is_null() => is_text(text, 3000),
        "section" => all(fields, 10, |field| is_text(field, 2000)),
        "context" => all(&block["elements"], 10, |element| is_text(element, 3000)),
        "actions" => all(&block["elements"], 25, |it| {
            is_button(it) && ids.insert(it["action_id"].to_string())
        }),
        "input" => is_plain(&block["label"], 2000),
        _ => false,
    }
}

pub fn is_message(message: &Value) -> bool {
    let length = message["text"]
        .as_str()
        .map_or(0, |text| text.chars().count());
    (1..=4000).contains(&length) && all(&message["blocks"], 50, is_block)
}

pub fn is_modal(view: &Value) -> bool {
    is_plain(&view["title"], 24)
        && is_plain(&view["submit"], 24)
        && view["private_metadata"].as_str().unwrap_or_default().len() <= 3000
        && all(&view["blocks"], 100, is_block)
}
