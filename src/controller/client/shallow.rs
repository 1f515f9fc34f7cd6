//! JSON that is cut off at a depth. The API server stores deeper values than `serde_json` reads, and one of
//! them would otherwise fail every listing that it is in.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Far deeper than any object of ours or Kubernetes', and with a listing's own levels still under the parser's limit.
const MAX_DEPTH: u32 = 100;
/// Stands for what is cut off, so that validation refuses it and names its field.
const TOO_DEEP: &str = "(nested too deeply)";

/// A JSON value that was cut off at the greatest depth as it was read.
pub struct Shallow(pub Value);

impl<'de> Deserialize<'de> for Shallow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        LevelsLeft(MAX_DEPTH).deserialize(deserializer).map(Self)
    }
}

#[derive(Clone, Copy)]
struct LevelsLeft(u32);

impl<'de> DeserializeSeed<'de> for LevelsLeft {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self.0.checked_sub(1) {
            Some(left) => deserializer.deserialize_any(Self(left)),
            // The parser skips a value with no recursion, and so with no limit.
            None => IgnoredAny::deserialize(deserializer).map(|_| TOO_DEEP.into()),
        }
    }
}

impl<'de> Visitor<'de> for LevelsLeft {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key()? {
            map.insert(key, entries.next_value_seed(self)?);
        }
        Ok(map.into())
    }
}

#[test]
fn only_what_is_too_deep_is_cut_off() {
    let plain = r#"{"a": [1, -2, 0.1, "x\n", null, true], "b": {}}"#;
    let deep = format!(r#"{{"min": {}1{}, "next": {plain}}}"#, "[".repeat(9000), "]".repeat(9000));
    assert!(serde_json::from_str::<Value>(&deep).is_err());
    let Shallow(read) = serde_json::from_str(&deep).unwrap();
    assert_eq!(read["next"], serde_json::from_str::<Value>(plain).unwrap());
    assert!(read["min"].to_string().contains(TOO_DEEP));
}
