//! Tests of the crate as a whole.

mod golden;
mod imports;
