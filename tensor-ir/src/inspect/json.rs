//! Writing JSON. Every user's build compiles this crate for the macro, so it does without a serialization library.

use std::fmt::{self, Write};

pub(super) enum Json {
    Null,
    Bool(bool),
    Number(i64),
    /// Finite.
    Fraction(f64),
    Text(String),
    List(Vec<Json>),
    Object(Vec<(String, Json)>),
}

/// `object! { key: value, … }`, of anything that converts to [`Json`].
macro_rules! object {
    ($($key:ident: $value:expr),* $(,)?) => {
        Json::Object(vec![$((stringify!($key).to_string(), Json::from($value))),*])
    };
}
pub(super) use object;

macro_rules! convert {
    ($($Type:ty => |$value:ident| $json:expr,)*) => {$(
        impl From<$Type> for Json {
            fn from($value: $Type) -> Json {
                $json
            }
        }
    )*};
}
convert! {
    bool => |truth| Json::Bool(truth),
    i64 => |number| Json::Number(number),
    f64 => |number| Json::Fraction(number),
    u32 => |number| Json::Number(number.into()),
    usize => |number| Json::Number(number as i64),
    String => |text| Json::Text(text),
    &str => |text| Json::Text(text.to_string()),
}

impl<T: Into<Json>> From<Option<T>> for Json {
    fn from(option: Option<T>) -> Json {
        option.map_or(Json::Null, Into::into)
    }
}

impl Json {
    pub fn list<T: Into<Json>>(items: impl IntoIterator<Item = T>) -> Json {
        Json::List(items.into_iter().map(Into::into).collect())
    }

    pub fn object<T: Into<Json>>(members: impl IntoIterator<Item = (impl ToString, T)>) -> Json {
        Json::Object(members.into_iter().map(|(key, value)| (key.to_string(), value.into())).collect())
    }

    /// The outermost `open` levels have one member a line.
    fn write(&self, f: &mut fmt::Formatter<'_>, depth: usize, open: usize) -> fmt::Result {
        let (brackets, members): (_, Vec<(Option<&String>, &Json)>) = match self {
            Json::Null => return f.write_str("null"),
            Json::Bool(truth) => return write!(f, "{truth}"),
            Json::Number(number) => return write!(f, "{number}"),
            Json::Fraction(number) => return write!(f, "{number}"),
            Json::Text(text) => return write_text(f, text),
            Json::List(items) => (['[', ']'], items.iter().map(|item| (None, item)).collect()),
            Json::Object(members) => (['{', '}'], members.iter().map(|(key, value)| (Some(key), value)).collect()),
        };
        let broken = depth < open && !members.is_empty();
        let line = |depth: usize| if broken { format!("\n{}", "  ".repeat(depth)) } else { String::new() };
        f.write_char(brackets[0])?;
        for (position, (key, value)) in members.into_iter().enumerate() {
            write!(f, "{}{}", if position > 0 { "," } else { "" }, line(depth + 1))?;
            if let Some(key) = key {
                write_text(f, key)?;
                f.write_char(':')?;
            }
            value.write(f, depth + 1, open)?;
        }
        write!(f, "{}{}", line(depth), brackets[1])
    }
}

/// `<` is escaped too, so that no text can end the `script` element that holds it.
fn write_text(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    f.write_char('"')?;
    for character in text.chars() {
        match character {
            '"' | '\\' => write!(f, "\\{character}")?,
            '\n' => f.write_str("\\n")?,
            '\0'..' ' | '<' => write!(f, "\\u{:04x}", u32::from(character))?,
            _ => f.write_char(character)?,
        }
    }
    f.write_char('"')
}

/// `{:#}` puts each record on a line of its own.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0, if f.alternate() { 2 } else { 0 })
    }
}
