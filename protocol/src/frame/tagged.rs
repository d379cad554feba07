//! The macro that declares the frames of one direction.

/// Declares an enum of frames, with `encode` and `decode` methods. On the wire, a variant is an
/// object whose `type` is the variant's name in snake case, and whose fields are in camel case.
///
/// Serde's `tag = "type"` writes that form. It cannot read it for us, because it first copies all
/// fields into a tree of values, which loses the text that a `Raw` field needs. So the macro repeats
/// the variants in a private enum with no tag, and derives `Deserialize` there. With `remote`, that
/// derived code builds the public enum. Our deserializer finds the variant from `type` itself.
macro_rules! tagged_frames {
    ($(#[$doc:meta])* pub enum $name:ident<'a> $variants:tt) => {
        $(#[$doc])*
        #[derive(Debug, serde::Serialize)]
        #[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
        pub enum $name<'a> $variants

        // This block keeps the two helper names out of the caller's module.
        const _: () = {
            // `remote` takes a string, in which `$name` would not be replaced.
            type Frame<'a> = $name<'a>;

            #[derive(serde::Deserialize)]
            #[serde(remote = "Frame", rename_all = "snake_case", rename_all_fields = "camelCase")]
            #[serde(bound(deserialize = "'de: 'a"))]
            enum Untagged<'a> $variants

            impl<'a> Frame<'a> {
                /// Reads a frame. One of an unknown type is `Other`.
                pub fn decode(
                    frame: &$crate::frame::Object<'a>,
                ) -> Result<Self, $crate::frame::Malformed> {
                    Untagged::deserialize(frame)
                }

                /// The frame's JSON.
                pub fn encode(&self) -> alloc::string::String {
                    $crate::frame::encode(self)
                }
            }
        };
    };
}

pub(super) use tagged_frames;
