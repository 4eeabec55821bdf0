//! Acting on a run: the request, and the decision that results.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Status, Tally,
    mirror::{displays_as, mirror},
};
use crate::domain::{access, action};

const MAX_COMMENT_LENGTH: usize = 2000;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Remark {
    /// Why. It goes to TFE with the caller's name. An override needs one.
    #[schema(max_length = 2000)]
    pub comment: Option<String>,
    /// Confirm or override in spite of every policy and freeze. It needs the `break_glass` scope and a comment.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub break_glass: bool,
}

impl From<Option<String>> for Remark {
    fn from(comment: Option<String>) -> Self {
        Self {
            comment,
            break_glass: false,
        }
    }
}

impl Remark {
    /// A blank comment counts as none. Whoever honours `break_glass` takes that out first.
    pub fn into_comment(self) -> Result<Option<String>, String> {
        if self.break_glass {
            return Err("break_glass: only a confirmation or an override takes it".to_owned());
        }
        let comment = self.comment.map(|text| text.trim().to_owned());
        match comment.filter(|text| !text.is_empty()) {
            Some(text) if text.chars().count() > MAX_COMMENT_LENGTH => Err(format!(
                "comment: keep it within {MAX_COMMENT_LENGTH} characters"
            )),
            comment => Ok(comment),
        }
    }
}

mirror! {
    enum Action = action::Action {
        Confirm,
        Discard,
        Cancel,
        #[serde(rename = "force-cancel")]
        #[strum(serialize = "force-cancel")]
        ForceCancel,
        Override,
    }
}

impl Action {
    pub fn done(self) -> &'static str {
        action::Action::from(self).done()
    }
}

mirror! {
    /// An action that TFE accepted: who, how and why.
    struct Decision = action::Decision {
        action: Action,
        /// Null if it was made in TFE and no webhook said by whom.
        by: Option<String>,
        via: Via,
        comment: Option<String>,
        /// The run's status at the time.
        status: Status,
        at: Timestamp,
        /// Only under a policy. While `have` is below `need`, this is only an approval, and TFE has not been asked.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        approvals: Option<Tally>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        approved_by: Vec<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        break_glass: bool,
    }
}

impl Decision {
    pub fn is_only_an_approval(&self) -> bool {
        action::Decision::from(self.clone()).is_only_an_approval()
    }
}

displays_as!(Decision = action::Decision);

mirror! {
    /// The way by which a person reached a run.
    enum Via = access::Via {
        Api,
        Slack,
        Dashboard,
        /// An operation, acting for whoever started it.
        Operation,
        Rule,
        /// TFE's own UI or API.
        Tfe,
    }
}
