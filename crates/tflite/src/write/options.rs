//! An op's attributes as an operator's options.

use litesmith_ir::DType;
use litesmith_ir::ops::{Activation, Padding, Real, Setting};

use crate::schema::{ACTIVATIONS, element_code};

/// Options by name, as in `options![axis = 1]`.
macro_rules! options {
    ($($name:ident = $value:expr),* $(,)?) => {
        litesmith_ir::ops::Settings(vec![
            $((stringify!($name).into(), $crate::write::options::ToSetting::setting($value))),*
        ])
    };
}

pub(super) use options;

pub(super) trait ToSetting {
    fn setting(self) -> Setting;
}

macro_rules! settings {
    ($($value:ident: $type:ty => $setting:expr;)*) => {$(
        impl ToSetting for $type {
            fn setting(self) -> Setting {
                let $value = self;
                $setting
            }
        }
    )*};
}

settings! {
    number: i64 => Setting::Integer(number);
    number: usize => Setting::Integer(number as i64);
    flag: bool => Setting::Integer(flag.into());
    number: f32 => Setting::Real(Real(number));
    text: &str => Setting::Text(text.into());
    numbers: &[usize] => Setting::List(numbers.iter().map(|number| number.setting()).collect());
    padding: Padding => (padding == Padding::Valid).setting();
    dtype: DType => element_code(dtype, None).expect("every plain type has a code").setting();
    fused: Activation => {
        ACTIVATIONS.iter().position(|&known| known == fused).expect("all are listed").setting()
    };
}
