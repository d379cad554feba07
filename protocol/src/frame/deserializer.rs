//! The serde deserializer that reads typed frames by the rules of pi's JavaScript client.
//!
//! The broker must accept what that client writes, and must never relay what it would disconnect
//! on. `serde_json`'s own deserializer does neither:
//!
//! | Input | `serde_json` | Here |
//! | --- | --- | --- |
//! | `null` for an `Option` | `None` | an error: only a missing field is `None` |
//! | An array for a struct | its fields, in order | an error |
//! | A lone surrogate in a string | an error | U+FFFD |
//! | `1.0` for an integer | an error | 1 |
//! | A field that comes twice | an error | the last counts |
//!
//! An error here also names its field, and a [`Raw`] field gets its text as it was written.
//!
//! # How it works
//!
//! A type that derives `Deserialize` calls the method of its deserializer that fits its shape, such
//! as `deserialize_struct`, and passes a *visitor*. The deserializer looks at its input, and calls
//! the visitor with what it has found. There are two deserializers here:
//!
//! - [`Raw`] reads any one value. For a struct, it parses its text as an [`Object`] and hands over.
//! - `&Object` reads a struct, by giving each field's `Raw` to that field's type. It also reads a
//!   frame: an enum whose variant is named by the object's `type`, beside the variant's fields.

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::iter::Enumerate;
use core::slice;

use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, EnumAccess, IntoDeserializer, MapAccess, VariantAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::value::RawValue;

use super::json::{Malformed, Raw, Text};
use super::object::Object;
use crate::limits::JS_INTEGER_LIMIT;

type Result<T> = core::result::Result<T, Malformed>;

/// Reads a `T` from a [`Raw`] value, or from an [`Object`].
pub fn decode<'a, T: Deserialize<'a>>(json: impl Deserializer<'a, Error = Malformed>) -> Result<T> {
    T::deserialize(json)
}

/// Reads one field of an object. The error names that field, even if the fault lies deeper.
pub fn field<'a, T: Deserialize<'a>>(object: &Object<'a>, name: &'static str) -> Result<T> {
    let value = object.get(name).ok_or(Malformed(name))?;
    decode(value).map_err(|_| Malformed(name))
}

impl<'a> Deserializer<'a> for Raw<'a> {
    type Error = Malformed;

    /// The text is valid JSON, so its first byte tells its type.
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let Raw(json) = self;
        match json.as_bytes().first() {
            Some(b'"') => visit_string(Text(self), visitor),
            Some(b'[') => visit_array(json, visitor),
            Some(b'-' | b'0'..=b'9') => visit_number(json, visitor),
            // `true`, `false`, `null`, or an object that is not read as a struct.
            _ => serde_json::Deserializer::from_str(json).deserialize_any(visitor).map_err(unnamed),
        }
    }

    /// A value that is present is `Some`, so `null` is an error unless the inner type takes it.
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    /// Serde gives a type no way to ask for its input's text. So `Raw` asks as a newtype struct and
    /// is recognized by its name, as `serde_json` recognizes its own `RawValue`.
    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        type_name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        let Raw(json) = self;
        if type_name == "Raw" {
            return visitor.visit_newtype_struct(BorrowedStrDeserializer::new(json));
        }
        // This lets `serde_json` recognize a `RawValue`, such as the one in a `Profile`.
        serde_json::Deserializer::from_str(json)
            .deserialize_newtype_struct(type_name, visitor)
            .map_err(unnamed)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _type_name: &'static str,
        field_names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let object = Object::parse(self.0).map_err(unnamed)?;
        visitor.visit_map(StructFields::new(&object, field_names))
    }

    /// An enum inside a frame has no data, and is written as the name of its variant.
    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _type_name: &'static str,
        _variant_names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let variant = Text::try_from(self)?.decode();
        visitor.visit_enum(variant.into_deserializer())
    }

    // The macro names the visitor's type `V` and the lifetime `'de`, unless it is given others.
    forward_to_deserialize_any! {
        <W: Visitor<'a>> bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

fn visit_string<'a, V: Visitor<'a>>(text: Text<'a>, visitor: V) -> Result<V::Value> {
    match text.decode() {
        Cow::Borrowed(content) => visitor.visit_borrowed_str(content),
        Cow::Owned(content) => visitor.visit_string(content),
    }
}

/// Splits an array into its items, so that each of them is read by this module's rules too.
fn visit_array<'a, V: Visitor<'a>>(json: &'a str, visitor: V) -> Result<V::Value> {
    let items: Vec<&RawValue> = serde_json::from_str(json).map_err(unnamed)?;
    visitor.visit_seq(SeqDeserializer::new(items.iter().map(|item| Raw(item.get()))))
}

/// JavaScript has one type of number, an `f64`. A number counts as an integer here if it is whole,
/// not negative, and small enough to be exact, however it is spelled.
fn visit_number<'a, V: Visitor<'a>>(json: &str, visitor: V) -> Result<V::Value> {
    // Any integer with at most this many digits is below `JS_INTEGER_LIMIT`.
    const ALWAYS_EXACT_DIGITS: usize = 15;

    // This is the usual case, and is faster than parsing a float.
    if json.len() <= ALWAYS_EXACT_DIGITS && json.bytes().all(|byte| byte.is_ascii_digit()) {
        return visitor.visit_u64(json.parse().map_err(unnamed)?);
    }

    let number: f64 = json.parse().map_err(unnamed)?;
    // The cast drops a fraction and turns a negative number into 0, so neither survives the way back.
    let integer = number as u64;
    if integer as f64 == number && integer < JS_INTEGER_LIMIT {
        visitor.visit_u64(integer)
    } else if number.is_finite() {
        visitor.visit_f64(number)
    } else {
        // A number such as `1e999` is valid JSON, but too large for an `f64`.
        Err(Malformed::UNNAMED)
    }
}

/// Lets a `SeqDeserializer` take `Raw` values as its items.
impl<'a> IntoDeserializer<'a, Malformed> for Raw<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> Deserializer<'a> for &Object<'a> {
    type Error = Malformed;

    /// An object that is not read as a struct is read as a frame, which is an enum.
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_enum(self)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _type_name: &'static str,
        field_names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_map(StructFields::new(self, field_names))
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>> bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map identifier ignored_any option newtype_struct enum
    }
}

/// The first step of reading a frame: its `type` chooses the variant.
impl<'a> EnumAccess<'a> for &Object<'a> {
    type Error = Malformed;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<(S::Value, Self)> {
        let Text(frame_type) = field(self, "type")?;
        let variant = seed.deserialize(frame_type).map_err(|_| Malformed("type"))?;
        Ok((variant, self))
    }
}

/// The second step of reading a frame: the variant takes its fields from the same object.
impl<'a> VariantAccess<'a> for &Object<'a> {
    type Error = Malformed;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    /// No frame is a tuple, whose fields would have no names.
    fn tuple_variant<V: Visitor<'a>>(self, _len: usize, _visitor: V) -> Result<V::Value> {
        Err(Malformed("type"))
    }

    fn struct_variant<V: Visitor<'a>>(
        self,
        field_names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_map(StructFields::new(self, field_names))
    }
}

/// Gives a struct those of its fields that an object has. Serde asks for a key and for its value in
/// turn, until there are no more keys.
///
/// This walks the struct's fields and not the object's, so the struct never sees an unknown field
/// or a repeated one.
struct StructFields<'a, 'o> {
    object: &'o Object<'a>,
    /// The names that are still to be looked for, each with its index in the struct.
    names: Enumerate<slice::Iter<'static, &'static str>>,
    /// The name and value of the field whose key was given last.
    current: Option<(&'static str, Raw<'a>)>,
}

impl<'a, 'o> StructFields<'a, 'o> {
    fn new(object: &'o Object<'a>, names: &'static [&'static str]) -> Self {
        Self { object, names: names.iter().enumerate(), current: None }
    }
}

impl<'a> MapAccess<'a> for StructFields<'a, '_> {
    type Error = Malformed;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        for (index, &name) in &mut self.names {
            if let Some(value) = self.object.get(name) {
                self.current = Some((name, value));
                // A derived struct takes a field's index as its key, which saves it from comparing
                // the name again. A `serde(alias)` would shift the indices, so frames have none.
                return seed.deserialize(index.into_deserializer()).map(Some);
            }
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        let (name, value) = self.current.ok_or(Malformed::UNNAMED)?;
        match seed.deserialize(value) {
            Err(Malformed::UNNAMED) => Err(Malformed(name)),
            result => result,
        }
    }
}

/// Replaces an error's details with [`Malformed::UNNAMED`]. A client is told only the field.
fn unnamed<E>(_error: E) -> Malformed {
    Malformed::UNNAMED
}
