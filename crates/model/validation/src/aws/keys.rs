//! Access keys, and the forms in which a Secret holds them.

use std::collections::BTreeMap;

const ID: &str = "aws_access_key_id";
const SECRET: &str = "aws_secret_access_key";
const TOKEN: &str = "aws_session_token";
const FILE: &str = "credentials";
/// Settings that are refused, as each would let a tenant make Hangar read a file, run a program or
/// assume another identity.
const REFUSED_SETTINGS: [&str; 7] = [
    "credential_process",
    "credential_source",
    "role_arn",
    "source_profile",
    "sso_session",
    "sso_start_url",
    "web_identity_token_file",
];

/// An AWS access key. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Keys {
    /// The value of `aws_access_key_id`.
    pub id: String,
    /// The value of `aws_secret_access_key`.
    pub secret: String,
    /// The value of `aws_session_token`, which only temporary credentials have.
    pub session_token: Option<String>,
}

/// Why a file or a Secret holds no usable key. The message follows its name, and quotes no value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum KeysError {
    /// This setting would take the credentials from somewhere else.
    #[error(
        "sets {0}, which Hangar does not follow: give only an access key or, for a cluster's \
         machines, remove credentialsSecret to use rolesRef.nodePoolManagementARN"
    )]
    RefusedSetting(&'static str),
    /// This setting's value has a character that no key has.
    #[error("has a space or a stray character in {0}: copy it again")]
    StrayCharacter(&'static str),
    /// This setting is required, and is absent or empty.
    #[error("has no {0}: give {ID} and {SECRET}")]
    Missing(&'static str),
    /// This line is neither a profile's heading nor a setting.
    #[error("is malformed at line {0}: write name = value")]
    Malformed(usize),
    /// This line contradicts an earlier one of the same profile.
    #[error("gives a second value at line {0}: keep one")]
    SecondValue(usize),
    /// There is more than one profile, and none is `default`.
    #[error("has several profiles: name one [default]")]
    SeveralProfiles,
}

/// The settings of a profile or a Secret, by lower-case name.
type Settings<'a> = BTreeMap<String, &'a str>;

impl Keys {
    /// Reads a shared credentials file, such as `~/.aws/credentials`.
    pub fn from_file(text: &str) -> Result<Self, KeysError> {
        Self::from_settings(&profile(text)?)
    }

    /// Reads a Secret that holds either the settings themselves or a shared credentials file. The
    /// error is a sentence that names the Secret and quotes none of its values.
    pub fn from_secret(name: &str, data: &BTreeMap<String, String>) -> Result<Self, String> {
        let own: Settings = data.iter().map(|(k, v)| (k.to_lowercase(), unquoted(v))).collect();
        match own.get(FILE) {
            Some(file) if !own.contains_key(ID) => Self::from_file(file)
                .map_err(|message| format!("the file {FILE} in the Secret {name} {message}")),
            _ => {
                Self::from_settings(&own).map_err(|message| format!("the Secret {name} {message}"))
            }
        }
    }

    fn from_settings(settings: &Settings) -> Result<Self, KeysError> {
        if let Some(name) = REFUSED_SETTINGS.into_iter().find(|&name| settings.contains_key(name)) {
            return Err(KeysError::RefusedSetting(name));
        }
        // Services other than Amazon's take any password as the secret key.
        let is_allowed = |name: &str, c: char| {
            c.is_ascii_graphic() || (name == SECRET && (c == ' ' || c.is_alphanumeric()))
        };
        let optional = |name: &'static str| match settings.get(name).copied().unwrap_or_default() {
            "" => Ok(None),
            value if value.chars().all(|c| is_allowed(name, c)) => Ok(Some(value.to_owned())),
            _ => Err(KeysError::StrayCharacter(name)),
        };
        let required = |name| optional(name)?.ok_or(KeysError::Missing(name));
        Ok(Self { id: required(ID)?, secret: required(SECRET)?, session_token: optional(TOKEN)? })
    }
}

/// The value of a Secret's key, in upper or lower case, unless it is empty.
pub fn setting<'a>(data: &'a BTreeMap<String, String>, name: &str) -> Option<&'a str> {
    let (_, value) = data.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(unquoted(value)).filter(|value| !value.is_empty())
}

/// `kubectl create secret --from-env-file` keeps the quotes that a shell would remove.
fn unquoted(value: &str) -> &str {
    let value = value.trim();
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or(within('\'')).unwrap_or(value)
}

/// The `default` profile of a shared credentials file, or its only one.
fn profile(file: &str) -> Result<Settings<'_>, KeysError> {
    let mut profiles = BTreeMap::<_, Settings>::new();
    let mut current = "default";
    for (line, number) in file.lines().zip(1..) {
        for line in line.split('\r').map(without_comment).filter(|line| !line.is_empty()) {
            if let Some(heading) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                current = heading.trim().trim_start_matches("profile ").trim();
                continue;
            }

            let (name, value) = line.split_once(['=', ':']).ok_or(KeysError::Malformed(number))?;
            let name = name.trim().to_lowercase();
            let value = value.trim().trim_matches(['"', '\'']);
            let is_key = [ID, SECRET, TOKEN].contains(&&*name);
            let earlier = profiles.entry(current).or_default().insert(name, value);
            if is_key && earlier.is_some_and(|earlier| earlier != value) {
                return Err(KeysError::SecondValue(number));
            }
        }
    }
    match profiles.remove("default") {
        Some(default) => Ok(default),
        None if profiles.len() > 1 => Err(KeysError::SeveralProfiles),
        None => Ok(profiles.into_values().next().unwrap_or_default()),
    }
}

/// No access key contains `#` or `;`, so either always starts a comment.
fn without_comment(line: &str) -> &str {
    line.split(['#', ';']).next().unwrap_or_default().trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(data: &[(&str, &str)]) -> Result<(String, String, Option<String>), String> {
        let data = data.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let keys = Keys::from_secret("aws", &data)?;
        Ok((keys.id, keys.secret, keys.session_token))
    }

    #[test]
    fn each_usual_form_gives_the_same_keys() {
        let forms: [&[_]; 7] = [
            &[(ID, "AKIA"), (SECRET, "s3/+")],
            &[("AWS_ACCESS_KEY_ID", "AKIA\n"), ("AWS_SECRET_ACCESS_KEY", "s3/+\r\n"), (TOKEN, "")],
            &[(ID, "AKIA"), (SECRET, "s3/+"), (FILE, "[default]\nrole_arn = unread")],
            &[(
                FILE,
                "[a]\nrole_arn=b\n[default]\naws_access_key_id=AKIA\naws_secret_access_key=s3/+",
            )],
            &[(
                FILE,
                "; mine\r\n[profile a] # b\r\n AWS_ACCESS_KEY_ID = AKIA\r\naws_secret_access_key: s3/+",
            )],
            &[(FILE, "[default]\raws_access_key_id = AKIA\raws_secret_access_key = s3/+\r")],
            &[(
                FILE,
                "aws_access_key_id = \"AKIA\"\naws_secret_access_key = s3/+ # new\nregion = a",
            )],
        ];
        for form in forms {
            assert_eq!(read(form), Ok(("AKIA".into(), "s3/+".into(), None)), "{form:?}");
        }
        let file = "aws_access_key_id=a\naws_secret_access_key=b\naws_session_token=c==";
        assert_eq!(read(&[(FILE, file)]).unwrap().2.as_deref(), Some("c=="));
    }

    #[test]
    fn a_flaw_is_named_and_no_value_is_quoted() {
        for (key, value, expected) in [
            (ID, "hush", "the Secret aws has no aws_secret_access_key"),
            (ID, "hush hush", "a stray character in aws_access_key_id"),
            (FILE, "", "the file credentials in the Secret aws has no aws_access_key_id"),
            (FILE, "[default]\nhush", "malformed at line 2"),
            (FILE, "[a]\nb = hush\n[c]\nd = hush", "several profiles"),
            (FILE, "aws_access_key_id = hush\naws_access_key_id = b", "second value at line 2"),
            (FILE, "credential_process = /hush", "sets credential_process, which Hangar does not"),
            (FILE, "web_identity_token_file = /hush", "sets web_identity_token_file"),
            ("role_arn", "hush", "sets role_arn"),
        ] {
            let message = read(&[(key, value)]).unwrap_err();
            assert!(message.contains(expected) && !message.contains("hush"), "{message}");
        }
    }
}
