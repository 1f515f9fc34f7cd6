//! A notice as a Slack message. Whatever a user wrote goes into plain-text blocks, which have no markup.

use serde_json::{Value, json};

use super::notice::{Figure, Notice};
use haldane_api::Milestone;
use haldane_core::analysis::quantity::show;

/// The longest section that Slack accepts.
const MAX_SECTION_CHARS: usize = 3000;

/// The body to post to a Slack webhook for this notice.
pub fn message(notice: &Notice) -> Value {
    let (sign, what) = match notice.event {
        Milestone::Started => (":hatching_chick:", "is being released"),
        Milestone::AwaitingApproval => (":raised_hand:", "waits for approval"),
        Milestone::Promoted => (":white_check_mark:", "is promoted"),
        Milestone::RollingBack => (":rotating_light:", "is rolling back"),
    };
    let cluster = notice.cluster.as_ref().map(|cluster| format!(" in {cluster}")).unwrap_or_default();
    let title = format!("{}/{}{cluster} {what}", notice.namespace, notice.workload);
    let figures: Vec<String> = notice.metrics.iter().map(line).collect();

    let mut blocks = vec![plain(&format!("{sign} {title}"), true), plain(&notice.message, false)];
    blocks.extend((!figures.is_empty()).then(|| plain(&figures.join("\n"), false)));
    blocks.extend(notice.dashboard.as_ref().map(|link| {
        json!({"type": "context", "elements": [{"type": "mrkdwn", "text": format!("<{}|Dashboard>", escape(link))}]})
    }));
    json!({"text": escape(&format!("{title}: {}", notice.message)), "mrkdwn": false, "blocks": blocks})
}

fn line(figure: &Figure) -> String {
    let Figure { name, bound, unit, .. } = figure;
    let stable = figure.stable.map(|stable| format!(", stable {}", show(*unit, stable))).unwrap_or_default();
    match figure.value {
        Some(value) => format!("{name}: {}{stable} (must be {bound})", show(*unit, value)),
        None => format!("{name}: must be {bound}"),
    }
}

fn plain(text: &str, emoji: bool) -> Value {
    let text: String = text.chars().take(MAX_SECTION_CHARS).collect();
    json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": emoji}})
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
