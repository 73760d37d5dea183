//! What all reports share. A page has no script, and needs no other file.

use crate::{Error, Result, io};
use maud::{DOCTYPE, Html, html};
use std::path::Path;

/// How a page is known as one to replace.
const SIGNATURE: &str = r#"<meta name="generator" content="boltzjump">"#;

pub(super) type Rows = Vec<(String, String)>;

pub(super) fn table(title: &str, rows: Rows) -> Html {
    html! {
        @if !rows.is_empty() {
            section {
                h2 { (title) }
                table { @for (name, value) in rows { tr { th { (name) } td { (value) } } } }
            }
        }
    }
}

/// It replaces an earlier report, and no other file.
pub(super) fn write(path: &Path, title: &str, body: Html) -> Result<()> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                (Html::from_already_escaped_const(SIGNATURE))
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (Html::from_already_escaped_const(include_str!("page.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    };
    let page = page.into_string();
    let write = |file: &mut dyn std::io::Write| file.write_all(page.as_bytes());
    match std::fs::read_to_string(path) {
        Ok(old) if old == page => Ok(()),
        Ok(old) if old.is_empty() || old.contains(SIGNATURE) => io::replace(path, write),
        Ok(_) => Err(Error::file(
            path,
            "already exists, and is no report of boltzjump; move it, and repeat the command",
        )),
        Err(_) => io::create_new(path, write),
    }
}
