//! The modules of the library crates import one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// For each module of a folder, the others there that it names.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../crates/{name}/src"))
}

/// The code of a file or a folder, with no comments.
fn code(path: &Path) -> String {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    text.lines()
        .flat_map(|line| [line.split("//").next().unwrap(), "\n"])
        .collect()
}

/// The modules in `folder`, whose code reaches each other through any of `prefixes`.
fn graph(folder: &Path, prefixes: &[&str]) -> Graph {
    let mut graph = Graph::new();
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let (module, code) = (path.file_stem().unwrap().to_str().unwrap(), code(&path));
        let paths = prefixes
            .iter()
            .flat_map(|prefix| code.split(prefix).skip(1));
        let first = |path: &str| {
            path.split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()
                .map(str::to_owned)
        };
        if !matches!(module, "lib" | "mod") {
            graph.insert(
                module.into(),
                paths
                    .filter_map(first)
                    .filter(|name| name != module)
                    .collect(),
            );
        }
    }
    graph
}

/// The modules that are in a cycle, or import one that is.
fn tangled(mut graph: Graph) -> Vec<String> {
    let is_leaf =
        |graph: &Graph, name: &String| !graph[name].iter().any(|name| graph.contains_key(name));
    while let Some(leaf) = graph.keys().find(|name| is_leaf(&graph, name)).cloned() {
        graph.remove(&leaf);
    }
    graph.into_keys().collect()
}

#[test]
fn no_module_imports_one_that_imports_it() {
    for name in [
        "quantlane",
        "quantlane-model",
        "quantlane-candle",
        "quantlane-candle-nn",
        "quantlane-burn",
    ] {
        let mut modules = graph(&source(name), &["crate::"]);
        // Its macros expand in the adapters, which see only the crate root.
        modules.remove("signatures");
        for (module, imports) in &modules {
            let hidden = imports.iter().find(|import| !modules.contains_key(*import));
            assert_eq!(
                hidden, None,
                "{name}'s {module} imports through the crate root"
            );
        }
        // It implements the traits of the modules that call it. The next test bounds its imports.
        modules.remove("arch");
        assert_eq!(tangled(modules), [""; 0], "in {name}");
    }
    for folder in [
        "arch/arm",
        "arch/x86",
        "arch/x86/amx",
        "arch/x86/grouped",
        "conv",
        "file",
        "gemm",
        "gemm/epilogue",
        "layers",
        "strided",
    ] {
        let absolute = format!("crate::{}::", folder.replace('/', "::"));
        let modules = graph(&source("quantlane").join(folder), &["super::", &absolute]);
        assert_eq!(tangled(modules), [""; 0], "in {folder}");
    }
    for folder in ["layer", "nn", "quantizer"] {
        let modules = graph(
            &source("quantlane-model").join(folder),
            &[&format!("crate::{folder}::")],
        );
        assert_eq!(tangled(modules), [""; 0], "in quantlane-model's {folder}");
    }
    for (name, folder) in [
        ("quantlane-candle", "nn"),
        ("quantlane-burn", "nn"),
        ("quantlane-burn", "compile"),
        ("quantlane-model", "graph"),
        ("quantlane-model", "graph/passes"),
    ] {
        let modules = graph(&source(name).join(folder), &["super::"]);
        assert_eq!(tangled(modules), [""; 0], "in {name}'s {folder}");
    }
}

#[test]
fn the_kernel_crate_is_in_layers() {
    let mut modules = graph(&source("quantlane"), &["crate::"]);
    let order = ["layers", "ops", "conv", "gemm", "input", "strided", "simd"];
    for (i, lower) in order.iter().enumerate() {
        let upward = order[..i]
            .iter()
            .find(|upper| modules[*lower].contains(**upper));
        assert_eq!(upward, None, "{lower} imports from above");
    }
    let allowed = ["buffer", "context", "element", "error", "gemm", "simd"];
    let arch = modules.remove("arch").unwrap();
    let other = arch.iter().find(|name| !allowed.contains(&name.as_str()));
    assert_eq!(other, None, "arch imports more than a tile needs");
    modules.get_mut("simd").unwrap().insert("ops".into());
    assert!(!tangled(modules).is_empty(), "a cycle would go unnoticed");
}

#[test]
fn only_arch_names_an_architecture() {
    let arch = source("quantlane").join("arch");
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap());
    for library in entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates")) {
        for path in entries(&library.path().join("src")).map(|entry| entry.path()) {
            let code = code(&path);
            let words = [
                "target_arch",
                "target_feature",
                "std::arch",
                "core::arch",
                "asm!",
            ];
            let word = words.iter().find(|word| code.contains(**word));
            assert_eq!(word.is_some(), path == arch, "{word:?} in {path:?}");
        }
    }
}
