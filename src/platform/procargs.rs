//! Reads what macOS keeps of a process's start, as `KERN_PROCARGS2` gives it.

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ProcessStart {
    pub arguments: Vec<String>,
    /// Each is `NAME=VALUE`.
    pub variables: Vec<String>,
}

/// The bytes hold the number of arguments, the program's path with padding, the arguments and the
/// variables. After an empty string come the system's own variables, which are left out.
pub fn parse(bytes: &[u8]) -> Option<ProcessStart> {
    let (count, strings) = bytes.split_first_chunk()?;
    let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
    let strings = String::from_utf8_lossy(strings);

    let after_path = strings.split('\0').skip(1);
    let mut strings = after_path.skip_while(|string| string.is_empty());
    let arguments = strings.by_ref().take(count).map(str::to_owned).collect();

    // A process that shortens its title, as npm does, leaves zeros where its arguments were.
    let variables = strings
        .skip_while(|string| string.is_empty())
        .take_while(|string| !string.is_empty())
        .map(str::to_owned)
        .collect();
    Some(ProcessStart {
        arguments,
        variables,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_told_from_variables() {
        let strings = b"/bin/zsh\0\0\0\0-zsh\0\0A=1\0B=2\0C=\0\0\0ptr_munge=\0";
        let start = parse(&[&3i32.to_ne_bytes()[..], strings].concat()).unwrap();
        assert_eq!(start.arguments, ["-zsh", "", "A=1"]);
        assert_eq!(start.variables, ["B=2", "C="]);

        let retitled = [
            &2i32.to_ne_bytes()[..],
            b"/bin/node\0\0npm\0\0\0\0\0A=1\0\0",
        ]
        .concat();
        assert_eq!(parse(&retitled).unwrap().variables, ["A=1"]);
        assert_eq!(parse(&[1, 0]), None);
        assert_eq!(parse(&(-1i32).to_ne_bytes()), None);
    }
}
