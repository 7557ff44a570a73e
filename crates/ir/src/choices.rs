//! Options whose values users type by name.

/// Declares enums, each with the names of its values.
#[macro_export]
macro_rules! choices {
    ($($(#[$meta:meta])* $enum:ident { $($(#[$doc:meta])* $variant:ident $name:literal),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum {
            $($(#[$doc])* $variant),*
        }

        impl $enum {
            pub const CHOICES: &[(&str, Self)] = &[$(($name, Self::$variant)),*];

            pub fn name(self) -> &'static str {
                Self::CHOICES[self as usize].0
            }
        }
    )*};
}
