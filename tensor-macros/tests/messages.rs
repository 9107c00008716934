//! What rustc prints for a block with mistakes. `TRYBUILD=overwrite` records the messages anew.

#[test]
fn mistakes_are_reported_where_they_are() {
    // SAFETY: this is the only test here, so no other thread reads the environment.
    unsafe { std::env::set_var("INCLUDED", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/messages/included.tensor")) };
    trybuild::TestCases::new().compile_fail("tests/messages/*.rs");
}
