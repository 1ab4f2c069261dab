//! The top-level modules import each other in one direction only.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// The source of a module, from a file or a directory, without its comments and tests.
fn shipped_code(path: &Path) -> String {
    if path.file_stem().is_some_and(|stem| stem == "tests" || stem == "samples") {
        return String::new();
    }
    if path.is_dir() {
        return path
            .read_dir()
            .unwrap()
            .map(|entry| shipped_code(&entry.unwrap().path()))
            .collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return String::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines
        .filter(|line| !line.trim_start().starts_with("//"))
        .flat_map(|line| [line, "\n"])
        .collect()
}

/// The first segment of each path under `crate::`, in `use` trees and elsewhere.
fn imports(code: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let mut add = |path: &str| {
        let segment = path.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_');
        found.insert(segment.collect());
    };
    for path in code.split("crate::").skip(1) {
        add(path);
        let mut depth = 0;
        for (index, c) in path.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => add(&path[index + 1..]),
                _ => {}
            }
        }
    }
    found.remove("");
    found
}

/// The modules that are in a cycle or import one, with the imports that keep them there.
fn cycles(mut modules: BTreeMap<String, BTreeSet<String>>) -> BTreeMap<String, BTreeSet<String>> {
    loop {
        let names: BTreeSet<_> = modules.keys().cloned().collect();
        modules.retain(|name, imported| {
            imported.retain(|other| other != name && names.contains(other));
            !imported.is_empty()
        });
        if modules.len() == names.len() {
            return modules;
        }
    }
}

#[test]
fn no_modules_import_each_other() {
    let mut modules = BTreeMap::<String, BTreeSet<String>>::new();
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        modules.entry(name.into()).or_default().extend(imports(&shipped_code(&path)));
    }
    assert!(modules["control_plane"].contains("record"), "no imports were found");
    assert_eq!(cycles(modules), BTreeMap::new());
}

#[test]
fn a_cycle_through_a_nested_import_is_found() {
    let modules = [
        ("a", "use crate::{\n    c::{x, y},\n    b::z,\n};"),
        ("b", "use crate::a::x;"),
        ("c", "use crate::{Error, d::{a, b}};"),
    ];
    let found = cycles(modules.map(|(name, code)| (name.into(), imports(code))).into());
    assert!(found.keys().eq(["a", "b"]), "{found:?}");
}
