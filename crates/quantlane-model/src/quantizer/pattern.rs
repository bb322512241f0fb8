//! Choosing layers by name.

/// Whether `pattern` is `name`, or the name of a module around it. A `*` stands for any text.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    let ends = name.match_indices(['.', '#']).map(|(end, _)| end);
    ends.chain([name.len()])
        .any(|end| spells(pattern, &name[..end]))
}

fn spells(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inside = text
        .strip_prefix(first)
        .and_then(|text| text.strip_suffix(last));
    inside.is_some_and(|inside| {
        let after = |text, part| str::split_once(text, part).map(|(_, after)| after);
        middle.split('*').try_fold(inside, after).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_pattern_takes_whole_parts_of_a_name() {
        let name = "encoder.layer.11.output.dense";
        for pattern in [
            name,
            "*",
            "encoder",
            "encoder.layer.11",
            "*.dense",
            "*.1*.out*",
            "**e",
        ] {
            assert!(matches(pattern, name), "{pattern}");
        }
        for pattern in [
            "",
            "encoder.layer.1",
            "dense",
            "*.dense.",
            "*output*layer*",
            "encoder*r.l*x",
        ] {
            assert!(!matches(pattern, name), "{pattern}");
        }
        assert!(matches("head", "head#2") && !matches("a*a", "a"));
    }
}
