//! Ids in TFE's shape: a prefix, a hyphen and 16 letters and digits.

use std::fmt;
use std::str::FromStr;

use super::Error;

/// Hexadecimal in disguise. Mixed case exposes a client that folds the case of ids.
const DIGITS: &str = "aB3dE5gH7jK9mNpQ";

pub(super) fn encode(prefix: &str, number: u64) -> String {
    let digit = |place: u32| DIGITS.chars().nth((number >> (4 * place)) as usize & 0xf);
    let digits: String = (0..16).rev().filter_map(digit).collect();
    format!("{prefix}-{digits}")
}

pub(super) fn decode(prefix: &str, id: &str) -> Result<u64, Error> {
    id.split_once('-')
        .filter(|(found, digits)| *found == prefix && digits.len() == 16)
        .and_then(|(_, digits)| {
            let shift_in = |number, digit| Some(number << 4 | DIGITS.find(digit)? as u64);
            digits.chars().try_fold(0, shift_in)
        })
        .ok_or(Error::NotFound)
}

macro_rules! id {
    ($name:ident, $prefix:literal) => {
        #[doc = concat!("Displays as, and parses from, `", $prefix, "-…`.")]
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(super) u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&encode($prefix, self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(id: &str) -> Result<Self, Error> {
                decode($prefix, id).map(Self)
            }
        }
    };
}

id!(RunId, "run");
id!(WorkspaceId, "ws");
id!(VersionId, "cv");
id!(SubscriptionId, "nc");

impl RunId {
    /// The id of one of the run's parts, such as its plan. Run ids lie far apart and their parts
    /// follow them, so a part's run is the nearest one below it.
    pub(in crate::sim) fn part(self, prefix: &str, number: usize) -> String {
        encode(prefix, self.0.saturating_add(1 + number as u64))
    }
}

/// The id of something that is only ever known by its name, such as a user (FNV-1a).
pub fn named_id(prefix: &str, name: &str) -> String {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    encode(prefix, name.bytes().fold(0xcbf2_9ce4_8422_2325, mix))
}
