//! Enough of OData's `$filter`: `eq`, `startswith`, `any`, `and`, `or` and parentheses.

use serde_json::Value;

use super::{items, text};

pub(super) enum Filter {
    /// Each holds a JSON pointer.
    Equals(String, String),
    StartsWith(String, String),
    Any(String, Box<Filter>),
    All(Vec<Filter>),
    Either(Vec<Filter>),
}

impl Filter {
    /// `None` if it is malformed, or names a field that is not among `fields`.
    pub(super) fn parse(source: &str, fields: &[&str]) -> Option<Self> {
        let mut parser = Parser { rest: source, fields };
        parser.either().filter(|_| parser.rest.is_empty())
    }

    pub(super) fn admits(&self, entity: &Value) -> bool {
        match self {
            Self::Equals(at, wanted) => text(entity, at) == wanted,
            Self::StartsWith(at, prefix) => text(entity, at).starts_with(prefix),
            Self::Any(at, inner) => items(entity, at).iter().any(|item| inner.admits(item)),
            Self::All(parts) => parts.iter().all(|part| part.admits(entity)),
            Self::Either(parts) => parts.iter().any(|part| part.admits(entity)),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    fields: &'a [&'a str],
}

impl<'a> Parser<'a> {
    fn either(&mut self) -> Option<Filter> {
        self.series("or ", |parser| parser.series("and ", Self::term).map(Filter::All))
            .map(Filter::Either)
    }

    fn series(&mut self, word: &str, part: fn(&mut Self) -> Option<Filter>) -> Option<Vec<Filter>> {
        let mut parts = vec![part(self)?];
        while self.take(word).is_some() {
            parts.push(part(self)?);
        }
        Some(parts)
    }

    fn term(&mut self) -> Option<Filter> {
        let filter = if self.take("(").is_some() {
            self.either()?
        } else if self.take("startswith(").is_some() {
            let field = self.word();
            self.take(",")?;
            Filter::StartsWith(self.pointer(field)?, self.literal()?)
        } else {
            let field = self.word();
            let Some(list) = field.strip_suffix("/any") else {
                self.take("eq ")?;
                return Some(Filter::Equals(self.pointer(field)?, self.literal()?));
            };
            self.take("(")?;
            let variable = self.word();
            self.take(":")?;
            let within = self.word().strip_prefix(variable)?;
            self.pointer(&format!("{list}{within}"))?;
            self.take("eq ")?;
            Filter::Any(format!("/{list}"), Filter::Equals(within.into(), self.literal()?).into())
        };
        self.take(")").map(|()| filter)
    }

    /// A string, or a member of an enumeration, which has its type before it.
    fn literal(&mut self) -> Option<String> {
        self.word();
        let mut pieces = Vec::new();
        while let Some(inside) = self.rest.strip_prefix('\'') {
            let (piece, rest) = inside.split_once('\'')?;
            pieces.push(piece);
            self.rest = rest;
        }
        (!pieces.is_empty()).then(|| pieces.join("'"))
    }

    fn pointer(&self, field: &str) -> Option<String> {
        self.fields.contains(&field).then(|| format!("/{field}"))
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        self.rest = rest.trim_start_matches(|c: char| c.is_alphanumeric() || "./".contains(c));
        rest.strip_suffix(self.rest).unwrap_or_default()
    }

    fn take(&mut self, token: &str) -> Option<()> {
        self.rest = self.rest.trim_start().strip_prefix(token)?;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn filters_select_and_only_by_the_fields_allowed() {
        let entity = json!({ "name": "it's a or b", "on": [{ "id": "7" }], "is": "UP" });
        let verdict = |f| Filter::parse(f, &["name", "on/id", "is"]).map(|f| f.admits(&entity));
        assert_eq!(verdict("name eq 'it''s a or b' and startswith(name, 'it')"), Some(true));
        assert_eq!(
            verdict("on/any(a:a/id eq '7') and (is eq A.B'X' or is eq A.B'UP')"),
            Some(true)
        );
        assert_eq!(verdict("on/any(a:a/id eq '8') and is eq A.B'UP'"), Some(false));
        assert_eq!(["other eq 'a'", "name eq 'it's'", "name eq a"].map(verdict), [None; 3]);
    }
}
