//! Generates the methods of `Tensor` from the library's signatures, so that no operator is defined twice.

#[cfg(feature = "eager")]
mod method;
#[cfg(feature = "eager")]
mod print;

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build");
    #[cfg(feature = "eager")]
    {
        let folder = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
        std::fs::write(folder.join("operators.rs"), print::operators(&method::all()))?;
    }
    Ok(())
}
