//! Tokens that are valid for one host and one operation. They are HMACs and are not stored, so they
//! stay valid after a restart.

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};

const SIGNATURE_BYTES: usize = 16;
/// This many characters of a signature are enough to find it in a text that was truncated.
const MIN_SCRUBBED_LENGTH: usize = 6;

/// The host and the operation that a token is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::host) struct Ticket<'a> {
    pub uid: &'a str,
    pub operation: &'a str,
}

/// What a token gives access to. The discriminants are signed, so their order must not change.
#[derive(Clone, Copy)]
pub(super) enum TicketScope {
    Media,
    Agent,
}

pub(super) struct Tickets(hmac::Key);

impl Tickets {
    pub(super) fn new(key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    pub(super) fn issue(&self, scope: TicketScope, ticket: Ticket) -> String {
        format!("{}/{}/{}", ticket.uid, ticket.operation, self.signature(scope, ticket))
    }

    /// The ticket in `text`, if its signature is valid. Its operation may be over.
    pub(super) fn check<'a>(&self, scope: TicketScope, text: &'a str) -> Option<Ticket<'a>> {
        let (uid, rest) = text.split_once('/')?;
        let (operation, signature) = rest.split_once('/')?;
        let ticket = Ticket { uid, operation };
        verify_slices_are_equal(signature.as_bytes(), self.signature(scope, ticket).as_bytes())
            .ok()?;
        Some(ticket)
    }

    /// `text` without the ticket's signatures, which BMCs quote in their errors.
    pub(super) fn scrub(&self, ticket: Ticket, mut text: String) -> String {
        for scope in [TicketScope::Media, TicketScope::Agent] {
            let mut signature = self.signature(scope, ticket);
            while signature.len() >= MIN_SCRUBBED_LENGTH {
                text = text.replace(&signature, "…");
                signature.pop();
            }
        }
        text
    }

    fn signature(&self, scope: TicketScope, Ticket { uid, operation }: Ticket) -> String {
        let tag = hmac::sign(&self.0, format!("{}/{uid}/{operation}", scope as u8).as_bytes());
        hex::encode(tag.as_ref().get(..SIGNATURE_BYTES).unwrap_or(tag.as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICKET: Ticket = Ticket { uid: "host", operation: "one" };

    #[test]
    fn a_ticket_is_valid_for_one_scope_one_host_and_one_operation() {
        let tickets = Tickets::new(b"key");
        let text = tickets.issue(TicketScope::Agent, TICKET);
        assert_eq!(Tickets::new(b"key").check(TicketScope::Agent, &text), Some(TICKET));
        assert_eq!(Tickets::new(b"other").check(TicketScope::Agent, &text), None);
        assert_eq!(tickets.check(TicketScope::Media, &text), None);
        for changed in
            [text.replace("host", "other"), text.replace("one", "two"), "host/one/".into()]
        {
            assert_eq!(tickets.check(TicketScope::Agent, &changed), None);
        }
    }

    #[test]
    fn a_quoted_ticket_is_scrubbed_even_if_it_was_cut() {
        let tickets = Tickets::new(b"key");
        let path = tickets.issue(TicketScope::Media, TICKET);
        let text = format!("cannot mount {path}.iso, nor {}", &path[..30]);
        assert_eq!(tickets.scrub(TICKET, text), "cannot mount host/one/….iso, nor host/one/…");
    }
}
