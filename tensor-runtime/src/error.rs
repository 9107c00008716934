//! The one error type.

use core::fmt;

/// The result of anything here that can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The source text does not compile.
    Compile,
    /// A function, constant or tensor is missing, or is one too many.
    Name,
    /// A tensor has the wrong element type.
    Type,
    /// A tensor has the wrong shape, or the sizes break a condition of the function.
    Shape,
    /// An index is outside its axis.
    Index,
    /// The checking mode met a NaN or an infinity.
    NotFinite,
    /// There is not enough memory, or the memory is read-only.
    Memory,
    /// The backend is not available, or it failed.
    Backend,
    /// The system could not read or write a file.
    Io,
    /// A file is not what it should be.
    Format,
    /// A gradient was asked of something that has none.
    Gradient,
    /// A `while_loop` has not ended after its `max` steps.
    Loop,
}

/// Why something failed. Both `{}` and `{:?}` print its message, which without `std` is only its kind.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    #[cfg(feature = "std")]
    message: std::boxed::Box<str>,
}

impl Error {
    #[cfg(feature = "std")]
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Error {
        Error { kind, message: std::string::ToString::to_string(&message).trim_end().into() }
    }

    /// Inlined, so that the code that formats the message is left out of a small device's flash.
    #[cfg(not(feature = "std"))]
    #[inline(always)]
    pub(crate) fn new(kind: ErrorKind, _: impl fmt::Display) -> Error {
        Error { kind }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "std")]
        return f.write_str(&self.message);
        #[cfg(not(feature = "std"))]
        write!(f, "{:?} error", self.kind)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for Error {}

/// `error!(Kind, "format", …)` makes an [`Error`].
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($message)*))
    };
}
pub(crate) use error;

/// Prints as `[2, 3]` without collecting the extents first.
pub(crate) fn bracketed<T: fmt::Debug>(extents: impl Iterator<Item = T> + Clone) -> impl fmt::Display {
    fmt::from_fn(move |f| f.debug_list().entries(extents.clone()).finish())
}
