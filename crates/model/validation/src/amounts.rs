//! Counts, shares and quantities, as Kubernetes writes them.

use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// A number of machines, or a share of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    /// A fixed number, whatever the pool's size.
    Count(usize),
    /// A percentage of the pool's size, from 0 to 100.
    Percent(u8),
}

impl Amount {
    /// How many machines this is in a pool of `size`, rounded down.
    pub fn floor(self, size: usize) -> usize {
        self.hundredths(size) / 100
    }

    /// How many machines this is in a pool of `size`, rounded up.
    pub fn ceil(self, size: usize) -> usize {
        self.hundredths(size).div_ceil(100)
    }

    fn hundredths(self, size: usize) -> usize {
        match self {
            Self::Count(count) => count.saturating_mul(100),
            Self::Percent(percent) => size.saturating_mul(percent.into()),
        }
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|p| *p <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        };
        amount.ok_or_else(|| format!("{text:?} is not a percentage: use 0% to 100%, or a number"))
    }
}

impl TryFrom<&IntOrString> for Amount {
    type Error = String;

    fn try_from(value: &IntOrString) -> Result<Self, String> {
        match value {
            IntOrString::Int(count) => (*count)
                .try_into()
                .map(Self::Count)
                .map_err(|_| format!("{count} is negative: use 0 or more")),
            IntOrString::String(text) => match text.parse()? {
                Self::Count(_) => {
                    Err(format!("{text:?} is not a percentage: add %, or leave the quotes out"))
                }
                share => Ok(share),
            },
        }
    }
}

/// A quantity such as `250m`, `1.5Gi` or `2e3`, in thousandths of its unit.
pub fn parse_thousandths(text: &str) -> Option<i64> {
    let is_numeric = |c: char| c.is_ascii_digit() || "+-.".contains(c);
    let (number, suffix) = text.split_at(text.find(|c| !is_numeric(c)).unwrap_or(text.len()));
    let power =
        |suffixes: &[&str]| suffixes.iter().zip(1..).find(|(s, _)| **s == suffix).map(|(_, n)| n);
    let factor = if let Some(n) = power(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        1024f64.powi(n) * 1000.0
    } else if let Some(n) = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        1000f64.powi(n - 3)
    } else {
        10f64.powi(suffix.strip_prefix(['e', 'E'])?.parse().ok()?) * 1000.0
    };
    // The cast saturates.
    Some((number.parse::<f64>().ok()? * factor).round() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_round_either_way() {
        let quarter: Amount = "25%".parse().unwrap();
        assert_eq!((quarter.floor(10), quarter.ceil(10), Amount::Count(2).ceil(10)), (2, 3, 2));
        assert!(["101%", "-1", "", "1.5%"].iter().all(|text| text.parse::<Amount>().is_err()));
    }

    #[test]
    fn quantities_follow_kubernetes() {
        let good = ["250m", "0.1", "2", "1.5Ki", "1k", "2e3", "9Ei"].map(parse_thousandths);
        assert_eq!(good, [250, 100, 2000, 1_536_000, 1_000_000, 2_000_000, i64::MAX].map(Some));
        assert_eq!(["", "Gi", "1GB", "1e"].map(parse_thousandths), [None; 4]);
    }
}
