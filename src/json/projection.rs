//! A query's `fields`: copies the selected values of a document into a new object.

use super::path::{Lookup, Path};
use super::value::quote;

#[derive(Debug, Clone)]
pub(crate) struct Projection {
    paths: Vec<Path>,
    /// The paths as a tree, so that `a.x` and `a.y` are written into one object.
    members: Vec<Member>,
}

#[derive(Debug, Clone)]
struct Member {
    name: String,
    /// `"name":`
    prefix: Vec<u8>,
    /// The index of the path that selects the whole value, which includes all of `children`.
    path_index: Option<usize>,
    children: Vec<Member>,
}

impl Projection {
    pub(crate) fn new(paths: Vec<Path>) -> Self {
        let mut members = Vec::new();
        paths.iter().enumerate().for_each(|(path_index, path)| insert_path(&mut members, path_index, &path.0));
        Self { paths, members }
    }

    pub(crate) fn paths(&self) -> &[Path] {
        &self.paths
    }

    /// Appends the object to `output`. `find_value` looks up the member of [`paths`](Self::paths) with an index.
    pub(crate) fn write<'a>(&self, find_value: impl Fn(usize) -> Lookup<'a>, output: &mut Vec<u8>) {
        write_object(&self.members, &find_value, output);
    }
}

fn insert_path(members: &mut Vec<Member>, path_index: usize, segments: &[String]) {
    let Some((name, rest)) = segments.split_first() else { return };
    let index = members.iter().position(|member| member.name == *name).unwrap_or_else(|| {
        let mut prefix = Vec::new();
        quote(name, &mut prefix);
        prefix.push(b':');
        members.push(Member { name: name.clone(), prefix, path_index: None, children: Vec::new() });
        members.len() - 1
    });
    if rest.is_empty() {
        members[index].path_index = Some(path_index);
    }
    insert_path(&mut members[index].children, path_index, rest);
}

/// Returns whether the object has any member.
fn write_object<'a>(members: &[Member], find_value: &impl Fn(usize) -> Lookup<'a>, output: &mut Vec<u8>) -> bool {
    output.push(b'{');
    let content_start = output.len();
    for member in members {
        let member_start = output.len();
        if member_start > content_start {
            output.push(b',');
        }
        output.extend_from_slice(&member.prefix);
        let is_present = match member.path_index {
            Some(path_index) => find_value(path_index).found().map(|value| output.extend_from_slice(value.0)).is_some(),
            None => write_object(&member.children, find_value, output),
        };
        if !is_present {
            output.truncate(member_start);
        }
    }
    output.push(b'}');
    output.len() > content_start + 1
}
