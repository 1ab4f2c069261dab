//! Passes TLS connections on by their server name, without decrypting them.
//!
//! ```text
//! accept → read the hello → find its route → admit the client → connect → splice
//! ```
//!
//! A client that sends no usable name can still be routed, if something on its way first sends an
//! [`Envelope`]. This module knows nothing of Kubernetes: its caller fills the [`Table`].

mod hello;
mod relay;
mod server;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use self::server::Refusal;
pub use self::{
    hello::{Envelope, EnvelopeError},
    relay::relay,
    server::{Server, listen, raise_file_limit},
    table::{Route, Table},
};
