//! Parses the shell commands whose meaning is plain from their text.
//!
//! A permission may be granted only for a command that is fully understood. So this accepts a small
//! part of the shell's language, and refuses everything else: variables, substitutions, patterns,
//! comments, background jobs, and redirections to or from a file.

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag, take_till, take_while, take_while1};
use nom::character::complete::{char, multispace0, one_of, space0};
use nom::combinator::{not, peek, recognize, value, verify};
use nom::multi::{many0, many1};
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Parser};

/// A program and its arguments, with the quotes removed.
pub type Words = Vec<String>;

fn is_literal(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-+=.,:/@%#".contains(c) || (!c.is_ascii() && !c.is_whitespace())
}

fn single_quoted(input: &str) -> IResult<&str, &str> {
    delimited(char('\''), take_till(|c| c == '\''), char('\'')).parse(input)
}

fn double_quoted(input: &str) -> IResult<&str, String> {
    let escaped = preceded(char('\\'), recognize(one_of("\"\\$`")));
    let backslash = terminated(tag("\\"), not(char('\n')));
    let pieces = many0(alt((is_not("\"\\$`"), escaped, backslash)));
    delimited(char('"'), pieces.map(|pieces| pieces.concat()), char('"')).parse(input)
}

fn word(input: &str) -> IResult<&str, String> {
    let piece = alt((
        take_while1(is_literal).map(str::to_owned),
        single_quoted.map(str::to_owned),
        double_quoted,
    ));
    // A leading `#` starts a comment, and zsh expands a leading `=`.
    preceded(not(one_of("#=")), many1(piece))
        .map(|pieces| pieces.concat())
        .parse(input)
}

/// The start of a here-document in which nothing is expanded. Returns the line that ends it.
fn here_document(input: &str) -> IResult<&str, &str> {
    let name = || take_while1(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let quoted = |quote| delimited(char(quote), name(), char(quote));
    let delimiter = terminated(alt((quoted('\''), quoted('"'))), peek(one_of(" \t\n")));
    preceded((tag("<<"), space0), delimiter).parse(input)
}

#[derive(Clone)]
enum Token<'a> {
    Word(String),
    /// The start of a here-document, with the line that ends its body.
    HereDocument(&'a str),
    /// A redirection of the command's errors that writes no file.
    StderrRedirect,
    /// `&&`, `||`, `|` or `;`. Each ends one command, and which one it is does not matter here.
    Operator,
    LineEnd,
}

fn token(input: &str) -> IResult<&str, Token<'_>> {
    // A redirection counts only as a whole word. `2>/dev/null/../../x` would write a file.
    let rest_of_word = verify(take_while(|c| !" \t\n;&|".contains(c)), |s: &str| {
        !s.is_empty()
    });
    let stderr_redirect = terminated(alt((tag("2>&1"), tag("2>/dev/null"))), not(rest_of_word));
    let operator = alt((tag("&&"), tag("||"), tag("|"), tag(";")));
    let token = alt((
        value(Token::StderrRedirect, stderr_redirect),
        here_document.map(Token::HereDocument),
        value(Token::Operator, operator),
        value(Token::LineEnd, char('\n')),
        word.map(Token::Word),
    ));
    terminated(token, space0).parse(input)
}

/// Returns what follows the body of a here-document, or `None` if the body never ends.
fn skip_body<'a>(mut body: &'a str, delimiter: &str) -> Option<&'a str> {
    loop {
        let (line, rest) = body.split_once('\n').unwrap_or((body, ""));
        if line == delimiter {
            return Some(rest);
        }
        if rest.is_empty() {
            return None;
        }
        body = rest;
    }
}

/// Lists every command that `script` could run. Returns `None` unless all of it is understood.
pub fn commands(script: &str) -> Option<Vec<Words>> {
    let mut commands = Vec::new();
    let mut words = Words::new();
    // The delimiter of a here-document whose body starts on the next line.
    let mut open_document = None;
    let mut rest = script;
    while !rest.trim().is_empty() {
        if words.is_empty() && open_document.is_none() {
            (rest, _) = multispace0::<_, ()>(rest).ok()?;
        }
        let (after, token) = token(rest).ok()?;
        rest = match token {
            Token::Word(word) => {
                words.push(word);
                after
            }
            Token::StderrRedirect => after,
            Token::HereDocument(_) if open_document.is_some() => return None,
            Token::HereDocument(delimiter) => {
                open_document = Some(delimiter);
                after
            }
            Token::Operator | Token::LineEnd if words.is_empty() => return None,
            Token::Operator => {
                commands.push(std::mem::take(&mut words));
                after
            }
            Token::LineEnd => {
                commands.push(std::mem::take(&mut words));
                match open_document.take() {
                    // `after` has lost its leading spaces. Those belong to the body, where an
                    // indented delimiter ends nothing, so start again from `rest`.
                    Some(delimiter) => skip_body(rest.strip_prefix('\n')?, delimiter)?,
                    None => after,
                }
            }
        };
    }
    if !words.is_empty() {
        commands.push(words);
    }
    (open_document.is_none() && !commands.is_empty()).then_some(commands)
}

#[cfg(test)]
mod tests {
    use super::commands;

    #[test]
    fn plain_commands_are_taken_apart() {
        for (script, parsed) in [
            ("npm  test\n", "npm,test"),
            ("npm test; rm -rf x", "npm,test / rm,-rf,x"),
            (
                "a 'b; c' \"d \\\"e\\\" \\n\" --f=g''h 2>&1 | i",
                "a,b; c,d \"e\" \\n,--f=gh / i",
            ),
            ("a &&\n  b || c", "a / b / c"),
            ("post <<'EOF'\n$(x) `y`\n EOF\nEOF", "post"),
            (
                "cat <<'EOF' | post\nEOF\nrm x\nEOF",
                "cat / post / rm,x / EOF",
            ),
        ] {
            let found: Vec<_> = commands(script)
                .unwrap()
                .iter()
                .map(|c| c.join(","))
                .collect();
            assert_eq!(found.join(" / "), parsed);
        }
    }

    #[test]
    fn whatever_a_shell_would_expand_or_redirect_is_refused() {
        for script in [
            "",
            "a $b",
            "a \"$(b)\"",
            "a `b`",
            "a *",
            "a ~/b",
            "a {b,c}",
            "a > b",
            "a < b",
            "a 2>&1b",
            "a 2>/dev/null/../../b",
            "a & b",
            "a # '\nb '",
            "(a)",
            "a \\; b",
            "a\rb",
            "a <<EOF\n$(b)\nEOF",
            "a <<'E'OF\nEOF\nb\nE",
            "a <<'EOF'\nno end",
            "a 'open",
        ] {
            assert_eq!(commands(script), None, "{script}");
        }
    }
}
