//! Carries denials between Ringfence's own processes with their types intact, through `#[serde(with)]`.
//!
//! Both ends of a channel are the same build, so this form is never stored and may change.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Denial, Operation, Reason};

/// For a field that holds one [`Denial`].
#[derive(Serialize, Deserialize)]
#[serde(remote = "Denial")]
pub struct TypedDenial {
    operation: Operation,
    path: String,
    reason: Reason,
    routine: bool,
    topic: Option<String>,
    count: u64,
}

/// For a field that holds a list of them.
pub struct TypedDenials;

impl TypedDenials {
    pub fn serialize<S: Serializer>(denials: &[Denial], to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Element<'a>(#[serde(with = "TypedDenial")] &'a Denial);

        to.collect_seq(denials.iter().map(Element))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<Denial>, D::Error> {
        #[derive(Deserialize)]
        struct Element(#[serde(with = "TypedDenial")] Denial);

        let elements = Vec::<Element>::deserialize(from)?;
        Ok(elements.into_iter().map(|element| element.0).collect())
    }
}
