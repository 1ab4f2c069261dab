//! Tokens that are valid for one host and one operation. They are HMACs and are not stored, so they
//! stay valid after a restart.

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};

const PROOF_BYTES: usize = 16;
/// This many characters of a signature are enough to find it in a text that was truncated.
const RECOGNISABLE: usize = 6;

/// The host and the operation that a token is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ticket<'a> {
    pub uid: &'a str,
    pub operation: &'a str,
}

/// What a token gives access to. The discriminants are signed, so their order must not change.
#[derive(Clone, Copy)]
pub(crate) enum Door {
    Media,
    Agent,
}

pub(crate) struct Tickets(hmac::Key);

impl Tickets {
    pub(crate) fn new(key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    pub(crate) fn issue(&self, door: Door, ticket: Ticket) -> String {
        format!("{}/{}/{}", ticket.uid, ticket.operation, self.proof(door, ticket))
    }

    /// The ticket in `text`, if its signature is valid. Its operation may be over.
    pub(crate) fn check<'a>(&self, door: Door, text: &'a str) -> Option<Ticket<'a>> {
        let (uid, rest) = text.split_once('/')?;
        let (operation, proof) = rest.split_once('/')?;
        let ticket = Ticket { uid, operation };
        verify_slices_are_equal(proof.as_bytes(), self.proof(door, ticket).as_bytes()).ok()?;
        Some(ticket)
    }

    /// `text` without the ticket's signatures, which BMCs quote in their errors.
    pub(crate) fn scrub(&self, ticket: Ticket, mut text: String) -> String {
        for door in [Door::Media, Door::Agent] {
            let mut proof = self.proof(door, ticket);
            while proof.len() >= RECOGNISABLE {
                text = text.replace(&proof, "…");
                proof.pop();
            }
        }
        text
    }

    fn proof(&self, door: Door, Ticket { uid, operation }: Ticket) -> String {
        let tag = hmac::sign(&self.0, format!("{}/{uid}/{operation}", door as u8).as_bytes());
        hex::encode(tag.as_ref().get(..PROOF_BYTES).unwrap_or(tag.as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICKET: Ticket = Ticket { uid: "host", operation: "one" };

    #[test]
    fn a_ticket_opens_one_door_for_one_host_and_one_operation() {
        let tickets = Tickets::new(b"key");
        let text = tickets.issue(Door::Agent, TICKET);
        assert_eq!(Tickets::new(b"key").check(Door::Agent, &text), Some(TICKET));
        assert_eq!(Tickets::new(b"other").check(Door::Agent, &text), None);
        assert_eq!(tickets.check(Door::Media, &text), None);
        for changed in
            [text.replace("host", "other"), text.replace("one", "two"), "host/one/".into()]
        {
            assert_eq!(tickets.check(Door::Agent, &changed), None);
        }
    }

    #[test]
    fn a_quoted_ticket_is_scrubbed_even_if_it_was_cut() {
        let tickets = Tickets::new(b"key");
        let path = tickets.issue(Door::Media, TICKET);
        let text = format!("cannot mount {path}.iso, nor {}", &path[..30]);
        assert_eq!(tickets.scrub(TICKET, text), "cannot mount host/one/….iso, nor host/one/…");
    }
}
