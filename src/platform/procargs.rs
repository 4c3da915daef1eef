//! Reads what macOS keeps of a process's start, as `KERN_PROCARGS2` gives it.

/// Returns the arguments and the variables. The bytes hold the number of arguments, the program's
/// path with padding, the arguments and the variables, and after an empty string the system's own.
pub fn parse(bytes: &[u8]) -> Option<(Vec<String>, Vec<String>)> {
    let (count, strings) = bytes.split_first_chunk()?;
    let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
    let strings = String::from_utf8_lossy(strings);
    let mut strings = strings.split('\0').skip(1).skip_while(|it| it.is_empty());
    let arguments = strings.by_ref().take(count).map(str::to_owned).collect();
    // A process that shortens its title, as npm does, leaves zeros where its arguments were.
    let variables = strings
        .skip_while(|it| it.is_empty())
        .take_while(|it| !it.is_empty());
    Some((arguments, variables.map(str::to_owned).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_told_from_variables() {
        let strings = b"/bin/zsh\0\0\0\0-zsh\0\0A=1\0B=2\0C=\0\0\0ptr_munge=\0";
        let (arguments, variables) = parse(&[&3i32.to_ne_bytes()[..], strings].concat()).unwrap();
        assert_eq!(
            (arguments.join("|"), variables.join("|")),
            ("-zsh||A=1".into(), "B=2|C=".into())
        );
        let retitled = [
            &2i32.to_ne_bytes()[..],
            b"/bin/node\0\0npm\0\0\0\0\0A=1\0\0",
        ]
        .concat();
        assert_eq!(parse(&retitled).unwrap().1, ["A=1"]);
        assert_eq!(parse(&[1, 0]), None);
        assert_eq!(parse(&(-1i32).to_ne_bytes()), None);
    }
}
