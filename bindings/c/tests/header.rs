//! The header is what the source gives.

use std::path::Path;

#[test]
fn the_header_is_current() {
    let (root, fresh) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")).join("boltzjump.h"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write_to_file(&fresh);
    let stored = root.join("include/boltzjump.h");
    assert!(
        std::fs::read(&stored).ok() == std::fs::read(&fresh).ok(),
        "cp {} {}",
        fresh.display(),
        stored.display()
    );
}
