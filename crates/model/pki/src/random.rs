//! Unguessable values.

use crate::Error;

/// `N` bytes from a cryptographically secure generator.
pub fn bytes<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::Random)?;
    Ok(bytes)
}

/// `N` random characters from `0-9a-v`, which suit names, labels and bootstrap tokens alike. Each
/// carries five bits.
pub fn text<const N: usize>() -> Result<String, Error> {
    let digits = bytes::<N>()?.map(|byte| char::from_digit(u32::from(byte % 32), 32));
    Ok(digits.into_iter().flatten().collect())
}
