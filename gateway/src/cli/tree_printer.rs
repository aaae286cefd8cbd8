//! Lays out any hierarchy as the lines of a text tree.

/// Returns `roots` and their descendants in pre-order, each with the box-drawing prefix of its row.
pub fn flatten_tree<T>(
    roots: impl IntoIterator<Item = T>,
    mut get_children: impl FnMut(&T) -> Vec<T>,
) -> Vec<(String, T)> {
    let mut rows = Vec::new();
    // A stack of items, each with the prefix of its row and the indent of its children's rows.
    let mut stack: Vec<_> = roots
        .into_iter()
        .map(|root| (root, String::new(), String::new()))
        .collect();
    stack.reverse();
    while let Some((item, prefix, indent)) = stack.pop() {
        for (reverse_index, child) in get_children(&item).into_iter().rev().enumerate() {
            let (branch, child_indent) = if reverse_index == 0 {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            stack.push((
                child,
                indent.clone() + branch,
                indent.clone() + child_indent,
            ));
        }
        rows.push((prefix, item));
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vertical_line_connects_each_later_sibling() {
        let get_children = |&node: &u32| {
            if node < 4 {
                vec![2 * node, 2 * node + 1]
            } else {
                vec![]
            }
        };
        let rows = flatten_tree([1, 9], get_children).into_iter();
        assert_eq!(
            rows.map(|(prefix, node)| format!("{prefix}{node}"))
                .collect::<Vec<_>>(),
            [
                "1",
                "├─ 2",
                "│  ├─ 4",
                "│  └─ 5",
                "└─ 3",
                "   ├─ 6",
                "   └─ 7",
                "9"
            ]
        );
    }
}
