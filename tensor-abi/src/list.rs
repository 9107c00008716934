//! Slices and strings that are `static` in emitted code and owned when compiled at run time.

use core::fmt;
use core::ops::Deref;

/// `Cow<'static, [T]>` that also exists without an allocator.
#[derive(Clone, Debug)]
pub enum List<T: 'static> {
    Static(&'static [T]),
    #[cfg(feature = "alloc")]
    Owned(alloc::boxed::Box<[T]>),
}

impl<T> List<T> {
    #[inline]
    pub const fn as_slice(&self) -> &[T] {
        match self {
            Self::Static(items) => items,
            #[cfg(feature = "alloc")]
            Self::Owned(items) => items,
        }
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.as_slice()
    }
}

#[cfg(feature = "alloc")]
impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Owned(items.into_iter().collect())
    }
}

/// `Cow<'static, str>` that also exists without an allocator.
#[derive(Clone, Debug)]
pub enum Text {
    Static(&'static str),
    #[cfg(feature = "alloc")]
    Owned(alloc::sync::Arc<str>),
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Static(text) => text,
            #[cfg(feature = "alloc")]
            Self::Owned(text) => text,
        }
    }
}

#[cfg(feature = "alloc")]
impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::Owned(text.into())
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}
