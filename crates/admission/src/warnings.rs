//! The warnings of an admitted write, within the API server's limits.

use hangar_validation::Problems;

/// Past 4096 characters in one response, the API server cuts warnings short and drops the rest.
/// This leaves room for the last line, and for other webhooks.
const TOTAL_CHARS: usize = 3600;
/// One long value must not crowd out the other findings.
const WARNING_CHARS: usize = 400;

pub(crate) fn of(awaited: &Problems, ignored: &Problems) -> Vec<String> {
    let awaited = awaited.iter().map(|problem| format!("will wait: {problem}"));
    let ignored = ignored.iter().map(|problem| format!("ignored: {problem}"));
    fit(&awaited.chain(ignored).collect::<Vec<_>>())
}

fn fit(warnings: &[String]) -> Vec<String> {
    let mut total = 0;
    let mut shown: Vec<_> = (warnings.iter().map(|warning| as_header(warning)))
        .take_while(|warning| {
            total += warning.chars().count();
            total <= TOTAL_CHARS
        })
        .collect();
    if let more @ 1.. = warnings.len() - shown.len() {
        shown.push(format!("and {more} more: see the conditions in the object's status"));
    }
    shown
}

/// The API server drops a warning that holds a control character.
fn as_header(warning: &str) -> String {
    let mut chars = warning.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = chars.by_ref().take(WARNING_CHARS).collect();
    if chars.next().is_some() { start + "..." } else { start }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_stay_within_the_api_servers_limits() {
        let shown = fit(&vec!["é\n".repeat(1000); 50]);
        assert!(shown.concat().chars().count() < 4096 && !shown.concat().contains('\n'));
        assert_eq!(shown.len(), 9);
        assert!(shown[8].starts_with("and 42 more"));
    }
}
