//! Finds the line and column of a field in a document.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// The place of each field, by a path such as `.spec.metrics[0].min`.
#[derive(Default)]
pub struct FieldPositions(BTreeMap<String, (u64, u64)>);

impl FieldPositions {
    /// The line and column of a field. One that is missing is placed at the nearest thing that holds it.
    pub fn of(&self, field: &str) -> (u64, u64) {
        let path = format!(".{field}");
        let mut paths =
            std::iter::successors(Some(path.as_str()), |path| path.rfind(['.', '[']).map(|end| &path[..end]));
        paths.find_map(|path| self.0.get(path)).or(self.0.values().min()).copied().unwrap_or((1, 1))
    }

    fn add(&mut self, step: &str, at: serde_saphyr::Location, inner: Self) {
        self.0.extend(inner.0.into_iter().map(|(path, place)| (format!("{step}{path}"), place)));
        self.0.insert(step.into(), (at.line(), at.column()));
    }
}

impl<'de> Deserialize<'de> for FieldPositions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($visit:ident($($kind:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for FieldPositions {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    leaves!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit(),
        visit_none()
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        let mut index = 0;
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.add(&format!("[{index}]"), item.referenced, item.value);
            index += 1;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, inner)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.add(&format!(".{}", key.value), key.referenced, inner);
        }
        Ok(self)
    }
}
