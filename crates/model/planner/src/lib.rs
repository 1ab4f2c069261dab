//! Every decision about a pool's machines. Nothing here does I/O or reads the clock.
//!
//! ```text
//! pods and nodes ── demand ──▶ each pool's size ── pool ──▶ machines to add, upgrade and remove
//! ```

pub mod demand;
mod member;
pub mod pool;

pub use crate::member::{Health, Member};
