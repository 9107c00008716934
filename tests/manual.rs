//! No page's Rust samples go unrun.

use std::path::Path;

#[test]
fn every_page_with_rust_samples_is_a_doctest() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let names = std::fs::read_dir(root.join("docs")).unwrap().map(|page| page.unwrap().file_name());
    let pages = names.map(|name| format!("docs/{}", name.display())).chain(["README.md".into()]);
    for page in pages.filter(|page| std::fs::read_to_string(root.join(page)).is_ok_and(|text| text.contains("```rust")))
    {
        // The samples of that page need `tensor-onnx`, which runs them itself.
        let is_listed = include_str!("../src/manual.rs").contains(&format!("\"{page}\"")) || page == "docs/onnx.md";
        assert!(is_listed, "add {page} to src/manual.rs");
    }
}
