//! Runs the Rust samples of the README and the manual as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../", $path))]
        mod $name {}
    )*};
}

pages! {
    define_by_run: "docs/define-by-run.md",
    embedded: "docs/embedded.md",
    files: "docs/files.md",
    modules: "docs/modules.md",
    precision: "docs/precision.md",
    readme: "README.md",
    rust: "docs/rust.md",
    tutorial: "docs/tutorial.md",
}
