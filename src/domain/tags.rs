//! A workspace's tags: the old plain ones, and key-value ones, its own or its project's.

#[derive(Debug, Clone, Default)]
pub struct Tags {
    pub plain: Vec<String>,
    pub pairs: Vec<(String, Option<String>)>,
}

impl Tags {
    /// `asked` is a plain tag, `key:value` or `key=value`. A bare key fits only a tag that has no
    /// value, so that `env` does not choose every environment.
    pub fn has(&self, asked: &str) -> bool {
        let asked = asked.to_lowercase();
        let is_it = |own: &str| own.to_lowercase() == asked;
        self.plain.iter().any(|own| is_it(own))
            || self.pairs.iter().any(|(key, value)| match value {
                Some(value) => is_it(&format!("{key}:{value}")) || is_it(&format!("{key}={value}")),
                None => is_it(key),
            })
    }
}
