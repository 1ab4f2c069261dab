//! Cron expressions, in UTC.

use std::{ops::RangeInclusive, str::FromStr};

use jiff::{Timestamp, civil::Date, tz::Offset};

const MONTHS: &str = "jan feb mar apr may jun jul aug sep oct nov dec";
const WEEKDAYS: &str = "sun mon tue wed thu fri sat";
/// From one 29 February to the next, at the most.
const HORIZON_DAYS: usize = 8 * 366;

pub(super) struct Cron {
    minutes: Vec<i8>,
    hours: Vec<i8>,
    days: Vec<i8>,
    months: Vec<i8>,
    weekdays: Vec<i8>,
    /// With both a day and a weekday, either will do.
    is_either_day: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CronError {
    #[error("write five fields: minute, hour, day, month and weekday")]
    FieldCount,
    #[error("{text} is not made of *, ranges, steps and {least} to {most}")]
    Field { text: String, least: i8, most: i8 },
}

impl FromStr for Cron {
    type Err = CronError;

    fn from_str(text: &str) -> Result<Self, CronError> {
        let text = match text.trim() {
            "@hourly" => "0 * * * *",
            "@daily" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            other => other,
        };
        let fields: Vec<_> = text.split_whitespace().collect();
        let [minute, hour, day, month, weekday] = fields[..] else {
            return Err(CronError::FieldCount);
        };
        Ok(Self {
            minutes: field(minute, 0..=59, "")?,
            hours: field(hour, 0..=23, "")?,
            days: field(day, 1..=31, "")?,
            months: field(month, 1..=12, MONTHS)?,
            weekdays: field(weekday, 0..=7, WEEKDAYS)?.into_iter().map(|day| day % 7).collect(),
            is_either_day: !day.starts_with('*') && !weekday.starts_with('*'),
        })
    }
}

/// The values that a field allows, in order.
fn field(text: &str, range: RangeInclusive<i8>, names: &str) -> Result<Vec<i8>, CronError> {
    let least = *range.start();
    let most = *range.end();
    let value = |word: &str| {
        let mut named = names.split_whitespace().zip(least..);
        let named = named.find(|(name, _)| name.eq_ignore_ascii_case(word));
        named.map(|(_, value)| value).or(word.parse().ok()).filter(|value| range.contains(value))
    };
    let term = |term: &str| {
        let (span, step) = term.split_once('/').unwrap_or((term, "1"));
        let (first, last) = match span.split_once('-') {
            Some((first, last)) => (value(first)?, value(last)?),
            None if span == "*" => (least, most),
            None if span == term => (value(span)?, value(span)?),
            None => (value(span)?, most),
        };
        let step = step.parse::<usize>().ok().filter(|&step| step > 0 && first <= last)?;
        Some((first..=last).step_by(step).collect::<Vec<_>>())
    };
    let malformed = || CronError::Field { text: text.into(), least, most };
    let terms: Option<Vec<_>> = text.split(',').map(term).collect();
    let mut values = terms.ok_or_else(malformed)?.concat();
    values.sort_unstable();
    values.dedup();
    Ok(values)
}

impl Cron {
    /// None if it names no day that exists.
    pub(super) fn next_after(&self, after: Timestamp) -> Option<Timestamp> {
        let first = Offset::UTC.to_datetime(after).date();
        let days = std::iter::successors(Some(first), |day| day.tomorrow().ok()).take(HORIZON_DAYS);
        for day in days.filter(|&day| self.is_on(day)) {
            for (&hour, &minute) in
                self.hours.iter().flat_map(|hour| self.minutes.iter().map(move |m| (hour, m)))
            {
                let time = Offset::UTC.to_timestamp(day.at(hour, minute, 0, 0)).ok()?;
                if time > after {
                    return Some(time);
                }
            }
        }
        None
    }

    fn is_on(&self, date: Date) -> bool {
        let by_day = self.days.contains(&date.day());
        let by_weekday = self.weekdays.contains(&date.weekday().to_sunday_zero_offset());
        self.months.contains(&date.month())
            && if self.is_either_day { by_day || by_weekday } else { by_day && by_weekday }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_time_is_after_the_last() {
        let friday = "2030-03-15T10:30:00Z".parse().unwrap();
        for (text, expected) in [
            ("* * * * *", "2030-03-15T10:31"),
            ("30 10 * * *", "2030-03-16T10:30"),
            ("0 */6 * * *", "2030-03-15T12:00"),
            ("5/20,1 * * * *", "2030-03-15T10:45"),
            ("0 9 * * MON-fri", "2030-03-18T09:00"),
            ("0 0 * * 7", "2030-03-17T00:00"),
            ("0 0 1 * sat", "2030-03-16T00:00"),
            ("0 0 29 feb *", "2032-02-29T00:00"),
            ("@monthly", "2030-04-01T00:00"),
        ] {
            let next = text.parse::<Cron>().unwrap().next_after(friday).unwrap();
            assert_eq!(next.to_string(), format!("{expected}:00Z"), "{text}");
        }
        assert_eq!("0 0 30 2 *".parse::<Cron>().unwrap().next_after(friday), None);
    }

    #[test]
    fn a_malformed_expression_is_refused() {
        for text in ["", "* * * *", "60 * * * *", "*/0 * * * *", "5-1 * * * *", ", * * * *", "@x"] {
            assert!(text.parse::<Cron>().is_err(), "{text}");
        }
    }
}
