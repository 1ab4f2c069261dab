//! The `credentials` key of a Secret, as Nutanix's own Kubernetes tools read it.

use hangar_cloud::Error;
use reqwest::RequestBuilder;
use serde_json::Value;

const EXAMPLE: &str =
    r#"[{"type":"basic_auth","data":{"prismCentral":{"username":"…","password":"…"}}}]"#;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Credentials {
    Password { username: String, password: String },
    ApiKey(String),
}

/// What is wrong with the key. Each message continues a sentence that names it.
#[derive(Debug, PartialEq, thiserror::Error)]
enum ParseError {
    #[error("is not JSON, at line {line}, column {column}: write {example}", example = EXAMPLE)]
    NotJson { line: usize, column: usize },
    #[error("is not a list of logins: write {example}", example = EXAMPLE)]
    NotAList,
    #[error("has no text at data.prismCentral.{0}: add it, in quotes")]
    MissingField(&'static str),
    #[error("has a login of no known type: use basic_auth or api_key")]
    UnknownType,
}

impl Credentials {
    /// No error quotes `text`.
    pub(crate) fn parse(text: &str, secret: &str) -> Result<Self, Error> {
        Self::read(text).map_err(|problem| {
            Error::invalid(format!("the key credentials of the Secret {secret} {problem}"))
        })
    }

    fn read(text: &str) -> Result<Self, ParseError> {
        let entries: Value = serde_json::from_str(text)
            .map_err(|error| ParseError::NotJson { line: error.line(), column: error.column() })?;
        let entry = entries.get(0).ok_or(ParseError::NotAList)?;
        let field = |name: &'static str| {
            let value = entry.pointer(&format!("/data/prismCentral/{name}"));
            let text = value.and_then(Value::as_str).filter(|text| !text.trim().is_empty());
            text.ok_or(ParseError::MissingField(name))
        };
        match entry.get("type").and_then(Value::as_str) {
            Some("basic_auth") => Ok(Self::Password {
                username: field("username")?.trim().into(),
                password: field("password")?.into(),
            }),
            Some("api_key") => Ok(Self::ApiKey(field("apiKey")?.trim().into())),
            _ => Err(ParseError::UnknownType),
        }
    }

    pub(crate) fn sign(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::Password { username, password } => request.basic_auth(username, Some(password)),
            Self::ApiKey(key) => request.header("X-ntnx-api-key", key),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn login(kind: &str, fields: Value) -> String {
        let data = json!({ "prismCentral": fields, "prismElements": null });
        json!([{ "type": kind, "data": data }]).to_string()
    }

    #[test]
    fn a_password_is_kept_as_written_and_a_key_is_trimmed() {
        let basic = login("basic_auth", json!({ "username": "ann", "password": " é:\"" }));
        let expected = Credentials::Password { username: "ann".into(), password: " é:\"".into() };
        assert!(Credentials::read(&format!("{basic}\r\n")) == Ok(expected));
        let key = login("api_key", json!({ "apiKey": "k1\n" }));
        assert!(Credentials::read(&key) == Ok(Credentials::ApiKey("k1".into())));
    }

    #[test]
    fn each_mistake_is_named_and_nothing_is_quoted() {
        for (text, expected) in [
            ("password: 7777".into(), "is not JSON, at line 1"),
            (r#"{"password":"7777"}"#.into(), "is not a list"),
            ("[]".into(), "is not a list"),
            (login("7777", json!({})), "use basic_auth or api_key"),
            (login("api_key", json!({ "password": "7777" })), "data.prismCentral.apiKey"),
            (login("basic_auth", json!({ "username": "a", "password": 7777 })), "in quotes"),
        ] {
            let error = Credentials::parse(&text, "prism").err().unwrap().to_string();
            assert!(error.contains(expected) && error.contains("Secret prism"), "{error}");
            assert!(!error.contains("7777"), "{error}");
        }
    }
}
