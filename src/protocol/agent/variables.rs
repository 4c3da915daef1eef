//! Environment variables as a user gives them: `NAME=VALUE`, or a file of such lines.

use std::str::FromStr;

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag, take_till};
use nom::character::complete::{char, line_ending, multispace0, not_line_ending, space0, space1};
use nom::combinator::{eof, opt, value};
use nom::multi::many0;
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Parser};

use crate::{Error, Result};

#[derive(Clone, PartialEq, Eq)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

impl Variable {
    fn new(name: &str, value: &str) -> Option<Self> {
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_name || value.contains('\0') {
            return None;
        }
        Some(Self {
            name: name.into(),
            value: value.into(),
        })
    }
}

/// Prints only the name, because the value may be a secret.
impl std::fmt::Debug for Variable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl FromStr for Variable {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let variable = text
            .split_once('=')
            .and_then(|(name, value)| Self::new(name, value));
        variable.ok_or_else(|| Error::usage("give NAME=VALUE; a name has letters, digits and _"))
    }
}

fn comment(input: &str) -> IResult<&str, &str> {
    preceded(char('#'), not_line_ending).parse(input)
}

fn quoted(input: &str) -> IResult<&str, String> {
    let escape = alt((value("\n", char('n')), tag("\""), tag("\\"), tag("$")));
    let pieces = many0(alt((
        is_not("\"\\"),
        preceded(char('\\'), escape),
        tag("\\"),
    )));
    let double = delimited(char('"'), pieces.map(|pieces| pieces.concat()), char('"'));
    let single = delimited(char('\''), take_till(|c| c == '\''), char('\'')).map(str::to_owned);
    terminated(alt((single, double)), (space0, opt(comment))).parse(input)
}

/// Parses a value without quotes, which ends at a comment or at the end of the line.
fn unquoted(input: &str) -> IResult<&str, String> {
    let (rest, mut value) = not_line_ending(input)?;
    for comment_start in [" #", "\t#"] {
        if let Some((before, _)) = value.split_once(comment_start) {
            value = before;
        }
    }
    Ok((rest, value.trim().to_owned()))
}

/// Parses `NAME=` or `export NAME=`, and returns the name.
fn left_side(input: &str) -> IResult<&str, &str> {
    let export = opt((tag("export"), space1));
    delimited(export, is_not("= \t\n"), (space0, char('='))).parse(input)
}

/// Parses one assignment, and returns the rest of the input with it.
fn assignment(input: &str) -> Option<(&str, Variable)> {
    let (rest, name) = left_side(input).ok()?;
    let value_start = rest.trim_start_matches([' ', '\t']);
    let (rest, value) = if value_start.starts_with(['"', '\'']) {
        quoted(value_start).ok()?
    } else {
        // This takes `rest` with its leading spaces, so that `A= # note` is an empty value and a
        // comment.
        unquoted(rest).ok()?
    };
    let (rest, _) = alt((line_ending::<_, ()>, eof)).parse(rest).ok()?;
    Some((rest, Variable::new(name, &value)?))
}

/// Reads a `.env` file. A `$` is never expanded, so that no other project's variable can get in.
/// The error is the number of the line that cannot be read.
pub fn parse_file(text: &str) -> Result<Vec<Variable>, usize> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut rest = text.as_str();
    let mut variables = Vec::new();
    loop {
        let mut blanks_and_comments = (multispace0, many0((comment, multispace0)));
        if let Ok((after, _)) = blanks_and_comments.parse(rest) {
            rest = after;
        }
        if rest.is_empty() {
            return Ok(variables);
        }

        let Some((after, variable)) = assignment(rest) else {
            let parsed = &text[..text.len() - rest.len()];
            return Err(parsed.matches('\n').count() + 1);
        };
        variables.push(variable);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_people_write_it() {
        let text = "# keys\r\n\r\nA=1 # one\r\nexport B = 'x # $y'\r\nC=\"a\\nb \\\"c\\\"\r\nd\"\r\nD=\r\nE=p#q$r\t# tab";
        let read = parse_file(text).unwrap();
        let pairs: Vec<_> = read
            .iter()
            .map(|v| (v.name.as_str(), v.value.as_str()))
            .collect();
        let expected = [
            ("A", "1"),
            ("B", "x # $y"),
            ("C", "a\nb \"c\"\nd"),
            ("D", ""),
            ("E", "p#q$r"),
        ];
        assert_eq!(pairs, expected);
    }

    #[test]
    fn a_line_that_cannot_be_read_is_named() {
        for text in ["A=1\nno value", "A=1\nB='open", "A=1\n2B=x", "A=1\nB='x' y"] {
            assert_eq!(parse_file(text), Err(2), "{text}");
        }
    }
}
