//! The serde deserializer that reads typed frames by the rules of pi's JavaScript client.
//!
//! It differs from `serde_json`'s: `null` is not an absent field, an array is not a struct, a lone
//! surrogate is U+FFFD, `1.0` is an integer, and an object's `type` names its variant. An error
//! names its field.

use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::value::RawValue;

use super::json::{Malformed, Object, Raw, Text};
use crate::prelude::*;

type Result<T> = core::result::Result<T, Malformed>;
type Names = &'static [&'static str];

/// Reads a value, or an [`Object`] that has been cut already.
pub fn decode<'a, T: Deserialize<'a>>(json: impl Deserializer<'a, Error = Malformed>) -> Result<T> {
    T::deserialize(json)
}

/// Reads one field of an object.
pub fn field<'a, T: Deserialize<'a>>(object: &Object<'a>, name: &'static str) -> Result<T> {
    object.get(name).and_then(|value| decode(value).ok()).ok_or(Malformed(name))
}

impl<'a> Deserializer<'a> for Raw<'a> {
    type Error = Malformed;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.0.as_bytes().first() {
            Some(b'"') => match Text(self).decode() {
                Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
                Cow::Owned(text) => visitor.visit_string(text),
            },
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(self.0).map_err(unnamed)?;
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(|item| Raw(item.get()))))
            }
            _ if self.0.len() < 16 && self.0.bytes().all(|it| it.is_ascii_digit()) => {
                visitor.visit_u64(self.0.parse().map_err(unnamed)?)
            }
            Some(b'-' | b'0'..=b'9') => match self.0.parse::<f64>().map_err(unnamed)? {
                // Up to JavaScript's largest safe integer.
                whole if whole as u64 as f64 == whole && (whole as u64) < crate::limits::EXACT => {
                    visitor.visit_u64(whole as u64)
                }
                number if number.is_finite() => visitor.visit_f64(number),
                _ => Err(Malformed::VALUE),
            },
            _ => standard(self.0).deserialize_any(visitor).map_err(unnamed),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        match name {
            "Raw" => visitor.visit_newtype_struct(BorrowedStrDeserializer::new(self.0)),
            _ => standard(self.0).deserialize_newtype_struct(name, visitor).map_err(unnamed),
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, names: Names, to: V) -> Result<V::Value> {
        Object::parse(self.0).map_err(unnamed)?.deserialize_struct("", names, to)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: Names, visitor: V) -> Result<V::Value> {
        visitor.visit_enum(Text::try_from(self)?.decode().into_deserializer())
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>> bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

impl<'a> IntoDeserializer<'a, Malformed> for Raw<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> Deserializer<'a> for &Object<'a> {
    type Error = Malformed;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_enum(self)
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, names: Names, to: V) -> Result<V::Value> {
        to.visit_map(Fields { object: self, names: names.iter().enumerate(), next: ("", Raw("")) })
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>> bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map identifier ignored_any option newtype_struct enum
    }
}

impl<'a> de::EnumAccess<'a> for &Object<'a> {
    type Error = Malformed;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<(S::Value, Self)> {
        let variant = seed.deserialize(field::<Text<'_>>(self, "type")?.0);
        Ok((variant.map_err(|_| Malformed("type"))?, self))
    }
}

impl<'a> de::VariantAccess<'a> for &Object<'a> {
    type Error = Malformed;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'a>>(self, _: usize, _: V) -> Result<V::Value> {
        Err(Malformed("type"))
    }

    fn struct_variant<V: Visitor<'a>>(self, names: Names, visitor: V) -> Result<V::Value> {
        self.deserialize_struct("", names, visitor)
    }
}

/// The fields of an object that a struct wants.
struct Fields<'a, 'o> {
    object: &'o Object<'a>,
    names: core::iter::Enumerate<core::slice::Iter<'static, &'static str>>,
    next: (&'static str, Raw<'a>),
}

impl<'a> de::MapAccess<'a> for Fields<'a, '_> {
    type Error = Malformed;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let found = self.names.find_map(|(nth, &name)| Some((nth, (name, self.object.get(name)?))));
        let Some((nth, next)) = found else { return Ok(None) };
        self.next = next;
        seed.deserialize(nth.into_deserializer()).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        let (name, value) = self.next;
        let named = |fault| if fault == Malformed::VALUE { Malformed(name) } else { fault };
        seed.deserialize(value).map_err(named)
    }
}

fn standard(json: &str) -> serde_json::Deserializer<serde_json::de::StrRead<'_>> {
    serde_json::Deserializer::from_str(json)
}

fn unnamed<E>(_: E) -> Malformed {
    Malformed::VALUE
}
