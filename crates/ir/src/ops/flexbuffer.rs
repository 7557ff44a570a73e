//! Attributes in the form that custom kernels and delegates expect them.

use std::collections::BTreeMap;

use super::{Setting, Settings};

/// Maps and vectors have the same methods, but no trait for them.
macro_rules! push_scalar {
    ($into:ident, $setting:expr $(, $key:ident)?) => {
        match $setting {
            Setting::Integer(number) => $into.push($($key,)? *number),
            Setting::Real(number) => $into.push($($key,)? number.0),
            Setting::Flag(flag) => $into.push($($key,)? *flag),
            Setting::Text(text) => $into.push($($key,)? text.as_str()),
            Setting::Type(dtype) => $into.push($($key,)? dtype.name()),
            Setting::List(_) | Setting::Table(_) => (),
        }
    };
}

impl Settings {
    /// A FlexBuffer map of the scalars and the lists of scalars. No key can have a zero byte.
    pub fn to_flexbuffer(&self) -> Vec<u8> {
        let named = self.0.iter().filter(|(key, _)| !key.contains('\0'));
        let mut builder = flexbuffers::Builder::default();
        let mut map = builder.start_map();
        for (key, setting) in BTreeMap::from_iter(named.map(|(key, item)| (key.as_str(), item))) {
            if let Setting::List(items) = setting {
                let mut vector = map.start_vector(key);
                items.iter().for_each(|item| push_scalar!(vector, item));
            } else {
                push_scalar!(map, setting, key);
            }
        }
        map.end_map();
        builder.take_buffer()
    }
}
