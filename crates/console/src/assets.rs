//! The pages, built into the program.

use axum::{
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Redirect, Response},
};

macro_rules! embedded {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("../assets/", $name)))),+] };
}

const FILES: &[(&str, &str)] = embedded![
    "api.js",
    "backups.js",
    "base.css",
    "cluster.js",
    "clusters.js",
    "create.js",
    "dialog.js",
    "dom.js",
    "feed.js",
    "hosts.js",
    "icon.svg",
    "index.html",
    "list.js",
    "main.js",
    "pages.css",
    "pools.js",
    "questions.js",
    "scale.js",
    "upgrade.js",
    "widgets.js",
];

pub(crate) async fn serve(uri: Uri) -> Response {
    let name = match uri.path().splitn(3, '/').nth(2) {
        // The pages' links are relative, and would lose the token.
        None => return Redirect::temporary(&format!("{}/", uri.path())).into_response(),
        Some("") => "index.html",
        Some(name) => name,
    };
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    match FILES.iter().find(|(known, _)| *known == name) {
        Some(&(_, text)) => ([(CONTENT_TYPE, kind)], text).into_response(),
        None => (StatusCode::NOT_FOUND, "There is no such page.").into_response(),
    }
}

#[cfg(test)]
mod tests {
    use hangar_validation::CATALOG;

    use super::*;

    #[test]
    fn every_module_that_is_imported_is_embedded() {
        let imports = FILES.iter().flat_map(|(_, text)| text.split("from \"./").skip(1));
        let imports: Vec<_> = imports.filter_map(|rest| rest.split('"').next()).collect();
        assert!(imports.contains(&"dom.js"));
        for name in imports.into_iter().filter(|&name| name != "types.js") {
            assert!(FILES.iter().any(|(known, _)| *known == name), "{name}");
        }
    }

    #[test]
    fn no_page_parses_markup_or_names_a_platform() {
        let platforms = CATALOG.0.iter().map(|platform| platform.kind.to_string());
        let sinks = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map(String::from);
        for word in platforms.filter(|name| name != "None").chain(sinks) {
            let found = FILES.iter().find(|(_, text)| text.contains(&word));
            assert_eq!(found.map(|(name, _)| name), None, "{word}");
        }
    }
}
