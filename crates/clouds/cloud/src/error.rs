//! A cloud's errors, in a form that is safe to show to a tenant.

use base64::{Engine, prelude::BASE64_STANDARD};

const MAX_MESSAGE_LEN: usize = 2000;
/// Longer than a SHA-256 in hex, or any identifier that a user would need to read.
const MIN_ENCODED_LEN: usize = 100;
/// Shorter than a bootstrap token's secret.
const MIN_QUOTE_LEN: usize = 16;
const REMOVED: &str = "[removed]";

/// A failed call to a cloud. Its message is short and holds no encoded data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What kind of failure it is, which decides the retry.
    pub class: ErrorClass,
    /// The cause and the remedy.
    message: String,
}

/// Decides whether and how soon a call is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The cloud asks for fewer calls.
    Throttled,
    /// A retry may succeed. This includes every call whose outcome is unknown.
    Transient,
    /// The credentials are wrong, have expired, or lack a permission.
    Auth,
    /// The cloud has run out of something, or a quota is used up.
    Capacity,
    /// The spec or the account's settings must be corrected.
    Invalid,
}

impl ErrorClass {
    /// Whether only a person can change the cloud's answer.
    pub fn needs_user_action(self) -> bool {
        matches!(self, Self::Auth | Self::Capacity | Self::Invalid)
    }
}

impl Error {
    /// Clouds quote what they were sent, so whatever looks like encoded data is left out.
    pub fn new(class: ErrorClass, message: impl AsRef<str>) -> Self {
        Self { class, message: sanitize(message.as_ref()) }
    }

    /// Makes an error of [`ErrorClass::Invalid`].
    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(ErrorClass::Invalid, message)
    }

    /// Makes an error of [`ErrorClass::Transient`].
    pub fn transient(message: impl AsRef<str>) -> Self {
        Self::new(ErrorClass::Transient, message)
    }

    /// Removes any quotation of `user_data`, plain or in base64, from the message.
    pub(crate) fn redact(self, user_data: &str) -> Self {
        let encoded = BASE64_STANDARD.encode(user_data);
        let mut is_quoted = vec![false; self.message.len()];
        for (start, _) in self.message.char_indices() {
            let window = start..start + MIN_QUOTE_LEN;
            if let Some(text) = self.message.get(window.clone())
                && (user_data.contains(text) || encoded.contains(text))
            {
                is_quoted.get_mut(window).into_iter().for_each(|flags| flags.fill(true));
            }
        }
        let mut message = String::new();
        for (at, c) in self.message.char_indices() {
            match is_quoted.get(at) {
                Some(true) if message.ends_with(REMOVED) => {}
                Some(true) => message.push_str(REMOVED),
                _ => message.push(c),
            }
        }
        Self { message, ..self }
    }
}

/// Removes encoded data and control characters from a cloud's message, and limits its length.
pub(crate) fn sanitize(text: &str) -> String {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
    let mut kept = String::new();
    for piece in text.split_inclusive(|c| !is_base64(c)) {
        let separator = piece.trim_start_matches(is_base64);
        if piece.len() - separator.len() >= MIN_ENCODED_LEN {
            kept.extend([REMOVED, separator]);
        } else {
            kept.push_str(piece);
        }
        if kept.len() > MAX_MESSAGE_LEN {
            kept.truncate(kept.floor_char_boundary(MAX_MESSAGE_LEN));
            kept.push('…');
            break;
        }
    }
    kept.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER_DATA: &str = "#cloud-config\ntoken: abcdef.0123456789abcdef\n";

    #[test]
    fn echoed_user_data_is_removed_in_each_form() {
        let encoded = BASE64_STANDARD.encode(USER_DATA);
        for echo in [&USER_DATA[14..44], &encoded, &encoded[..30], &"QUJD".repeat(5000)] {
            let error = Error::invalid(format!("bad value '{echo}': shorten it"));
            assert_eq!(error.redact(USER_DATA).message, "bad value '[removed]': shorten it");
        }
    }

    #[test]
    fn identifiers_and_checksums_stay_and_length_is_bounded() {
        let plain = format!("image 7c1e-44 has the SHA-256 {}", "ab".repeat(32));
        assert_eq!(Error::invalid(&plain).redact(USER_DATA).message, plain);
        assert!(Error::invalid("é \n".repeat(9000)).message.len() < MAX_MESSAGE_LEN + 4);
    }
}
