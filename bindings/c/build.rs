//! Names the shared library as it is installed.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libboltzjump.so.{}", env!("CARGO_PKG_VERSION_MAJOR"));
}
