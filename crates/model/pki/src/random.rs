//! Unguessable values.

use crate::Error;

pub fn bytes<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::Random)?;
    Ok(bytes)
}

/// Five bits a character, in an alphabet that suits names, labels and bootstrap tokens alike.
pub fn text<const N: usize>() -> Result<String, Error> {
    let digits = bytes::<N>()?.map(|byte| char::from_digit(u32::from(byte % 32), 32));
    Ok(digits.into_iter().flatten().collect())
}
