//! The import graph of `src`: modules import only lower layers, and files form no cycle, even through re-exports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// From the lowest to the highest.
const MODULES: &str = "error runtime memory config kv json collation selector keyspace documents catalog index planner \
                       executor indexer layer store couch sql http cli";
/// These may name only what the crate exports.
const CLIENT_MODULES: [&str; 5] = ["store", "couch", "sql", "http", "cli"];
const PUBLIC_MODULES: [&str; 5] = ["json", "kv", "couch", "sql", "http"];

type ModulePath = Vec<String>;

#[derive(Default)]
struct SourceFile {
    /// The absolute paths of its imports and of the `crate::` paths in its code.
    imports: Vec<ModulePath>,
    reexports: Vec<ModulePath>,
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { list_files(&path) } else { vec![path] }).collect()
}

fn split_words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|character: char| !character.is_alphanumeric() && character != '_')
}

/// Expands a tree such as `a::{b, c::{d, e}}` to its paths.
fn expand_use_tree(tree: &str) -> Vec<ModulePath> {
    let (mut paths, mut prefixes, mut current) = (Vec::new(), vec![Vec::new()], Vec::new());
    for token in tree
        .replace('{', " { ")
        .replace('}', " , } ")
        .replace(',', " , ")
        .replace("::", " ")
        .split_whitespace()
        .chain([","])
    {
        match token {
            "{" => prefixes.push([prefixes.last().unwrap().clone(), std::mem::take(&mut current)].concat()),
            "}" => drop(prefixes.pop()),
            "," if !current.is_empty() => {
                paths.push([prefixes.last().unwrap().clone(), std::mem::take(&mut current)].concat())
            }
            "," => {}
            segment => current.push(segment.to_owned()),
        }
    }
    paths
}

/// Returns `None` for a path into another crate.
fn make_absolute(module: &[String], path: &[String], code: &str) -> Option<ModulePath> {
    let (first, rest) = path.split_first()?;
    match first.as_str() {
        "crate" => Some(rest.to_vec()),
        "self" => Some([module, rest].concat()),
        "super" if rest[0] == "super" => make_absolute(&module[..module.len() - 1], rest, code),
        "super" => Some([&module[..module.len() - 1], rest].concat()),
        child => code.contains(&format!("mod {child};")).then(|| [module, path].concat()),
    }
}

fn parse_file(module: &[String], text: &str) -> SourceFile {
    let lines = text.lines().take_while(|line| *line != "mod tests {").filter(|line| !line.trim().starts_with("//"));
    let (code, mut file) = (format!("\n{}", lines.collect::<Vec<_>>().join("\n")), SourceFile::default());
    for (offset, _) in code.match_indices("use ") {
        let (line_start, tree) =
            (code[..offset].rsplit('\n').next().unwrap(), code[offset + 4..].split(';').next().unwrap());
        let list = match line_start {
            "" => &mut file.imports,
            _ if line_start.starts_with("pub") && line_start.split_whitespace().count() == 1 => &mut file.reexports,
            _ => continue,
        };
        list.extend(expand_use_tree(tree).iter().filter_map(|path| make_absolute(module, path, &code)));
    }
    let is_also_used = |path: &&ModulePath| split_words(&code).filter(|word| path.last().unwrap() == word).count() > 1;
    file.imports.extend(file.reexports.iter().filter(is_also_used).cloned());
    for root in ["crate::", "super::"] {
        for (offset, _) in code
            .match_indices(root)
            .filter(|(offset, _)| !code[..*offset].ends_with("use ") && !code[..*offset].ends_with("in "))
        {
            let path = code[offset..]
                .split(|character: char| !character.is_alphanumeric() && !"_:".contains(character))
                .next()
                .unwrap();
            file.imports.extend(make_absolute(module, &expand_use_tree(path)[0], &code));
        }
    }
    file
}

fn read_sources() -> BTreeMap<ModulePath, SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let parse = |path: PathBuf| {
        let relative = path.strip_prefix(&root).unwrap().with_extension("");
        let segments = relative.iter().map(|segment| segment.to_str().unwrap().to_owned());
        let module: ModulePath = segments.filter(|segment| segment != "mod" && segment != "lib").collect();
        let file = parse_file(&module, &std::fs::read_to_string(path).unwrap());
        (module, file)
    };
    list_files(&root)
        .into_iter()
        .filter(|path| path.extension() == Some("rs".as_ref()) && !path.ends_with("src/main.rs"))
        .map(parse)
        .collect()
}

/// Returns the module that defines the item at `path`.
fn resolve(sources: &BTreeMap<ModulePath, SourceFile>, path: &[String]) -> ModulePath {
    let module_len = (0..=path.len()).rev().find(|len| sources.contains_key(&path[..*len])).unwrap();
    let (module, item) = path.split_at(module_len);
    let reexport =
        sources[module].reexports.iter().find(|reexport| !item.is_empty() && reexport.last() == item.first());
    reexport.map_or(module.to_vec(), |reexport| resolve(sources, reexport))
}

fn build_import_graph() -> BTreeMap<ModulePath, BTreeSet<ModulePath>> {
    let sources = read_sources();
    let list_targets = |(module, file): (&ModulePath, &SourceFile)| {
        let targets = file.imports.iter().map(|path| resolve(&sources, path)).filter(|target| target != module);
        (module.clone(), targets.collect())
    };
    sources.iter().map(list_targets).collect()
}

#[test]
fn modules_import_only_lower_layers() {
    let find_rank = |module: &ModulePath| MODULES.split_whitespace().position(|name| name == module[0]).unwrap();
    let (graph, mut violations) = (build_import_graph(), Vec::new());
    assert!(graph.values().map(BTreeSet::len).sum::<usize>() > 500, "the parser has found too few imports");
    for (module, targets) in graph.iter().filter(|(module, _)| !module.is_empty()) {
        let higher = targets.iter().filter(|target| find_rank(target) > find_rank(module));
        violations.extend(higher.map(|target| format!("{} imports {}", module.join("::"), target.join("::"))));
    }
    assert_eq!(violations, [""; 0]);
}

#[test]
fn files_have_no_import_cycle() {
    let mut graph = build_import_graph();
    loop {
        let remaining = graph.clone();
        graph.retain(|module, targets| {
            targets.retain(|target| remaining.contains_key(target));
            !targets.is_empty() && remaining.values().any(|other_targets| other_targets.contains(module))
        });
        if graph == remaining {
            break;
        }
    }
    let is_mutual =
        |module: &ModulePath, target: &ModulePath| if graph[target].contains(module) { "<->" } else { "->" };
    let edges = graph.iter().flat_map(|(module, targets)| targets.iter().map(move |target| (module, target)));
    let edges: Vec<_> = edges
        .map(|(module, target)| format!("{} {} {}", module.join("::"), is_mutual(module, target), target.join("::")))
        .collect();
    assert!(edges.is_empty(), "these imports are on or between cycles:\n{}", edges.join("\n"));
}

#[test]
fn store_and_interfaces_import_only_the_public_layer() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let is_exported = |module: &str, item: &String| {
        let text = std::fs::read_to_string(root.join(if module.is_empty() {
            "lib.rs".into()
        } else {
            format!("{module}/mod.rs")
        }))
        .unwrap();
        let statements = text.split("\npub ").skip(1).map(|statement| statement.split(';').next().unwrap());
        statements.flat_map(split_words).any(|name| name == item)
    };
    let mut violations = Vec::new();
    for (module, file) in
        read_sources().iter().filter(|(module, _)| module.first().is_some_and(|top| CLIENT_MODULES.contains(&&**top)))
    {
        for path in file.imports.iter().filter(|path| path[0] != module[0]) {
            let is_public = is_exported("", &path[0])
                && (!PUBLIC_MODULES.contains(&&*path[0])
                    || path.get(1).is_none_or(|item| item == "self" || is_exported(&path[0], item)));
            violations.extend((!is_public).then(|| format!("{} imports {}", module.join("::"), path.join("::"))));
        }
    }
    assert_eq!(violations, [""; 0]);
}
