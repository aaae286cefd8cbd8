//! Converts a Markdown agent definition, as in `.claude/agents/`, to a bot. `docs/teams.md` is the
//! manual.

mod front_matter;
#[cfg(test)]
mod tests;

use copse_proto::v1::TeamBot;

/// The tree service's limit on a role.
const MAX_ROLE_CHARS: usize = 1_000;
/// The heading under which a prompt holds a description that the role does not hold completely.
const DESCRIPTION_HEADING: &str = "## When you are called";

#[derive(Debug, Default)]
pub struct AgentDefinition {
    pub bot: TeamBot,
    /// The front matter keys that a bot has no field for.
    pub ignored_keys: Vec<String>,
}

/// Parses `text`. Returns `Ok(None)` if it has no front matter with a `name` or a `description`.
/// `default_name` is used if it has no `name`.
pub fn parse_agent_file(
    text: &str,
    default_name: &str,
) -> Result<Option<AgentDefinition>, &'static str> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let Some((front_matter, body)) = front_matter::split_front_matter(&text)? else {
        return Ok(None);
    };
    let (mut definition, mut description) = (AgentDefinition::default(), String::new());
    let bot = &mut definition.bot;
    for field in front_matter::split_fields(front_matter) {
        match field.key.to_lowercase().as_str() {
            "name" if bot.name.is_empty() => bot.name = field.parse_scalar(),
            "description" if description.is_empty() => description = field.parse_prose(),
            "model" if is_model_name(&field.parse_scalar()) => {
                bot.model = Some(field.parse_scalar());
            }
            "model" if field.parse_scalar() == "inherit" => bot.model = Some(String::new()),
            _ => definition.ignored_keys.push(field.key.into()),
        }
    }
    if bot.name.is_empty() {
        if description.is_empty() {
            return Ok(None);
        }
        bot.name = default_name.into();
    }
    // Generated definitions write the line breaks around their examples as `\n`, outside quotes.
    if description.contains(r"\n\n") || description.contains(r"\n<example") {
        description = description.replace(r"\n", "\n");
    }
    let role = build_role(&description);
    let mut prompt = body.trim_start_matches('\n').trim_end().to_owned();
    if role != collapse_whitespace(&description) {
        let separator = if prompt.is_empty() { "" } else { "\n\n" };
        prompt += &format!("{separator}{DESCRIPTION_HEADING}\n\n{description}");
    }
    (bot.role, bot.prompt) = (Some(role), Some(prompt));
    Ok(Some(definition))
}

/// Returns whether `value` is one model, and neither a list nor `inherit`.
fn is_model_name(value: &str) -> bool {
    value != "inherit" && !value.starts_with(['[', '-']) && !value.contains('\n')
}

/// Returns `description` on one line, without its examples, and cut to [`MAX_ROLE_CHARS`] at the end
/// of a sentence or else of a word.
fn build_role(description: &str) -> String {
    let summary = match description.split_once("<example") {
        Some((summary, _)) if !summary.trim().is_empty() => {
            let labels = ["Examples:", "Example:"].into_iter();
            let summary = summary.trim_end_matches(|c: char| c.is_whitespace() || c == '-');
            labels.fold(summary, |summary, label| {
                summary.strip_suffix(label).unwrap_or(summary)
            })
        }
        _ => description,
    };
    let role = collapse_whitespace(summary);
    let Some((limit_offset, _)) = role.char_indices().nth(MAX_ROLE_CHARS) else {
        return role;
    };
    let prefix = &role[..limit_offset];
    let mut end_offsets = [". ", "。", " "]
        .into_iter()
        .filter_map(|separator| Some(prefix.rfind(separator)? + separator.len()));
    let end_offset = end_offsets.find(|offset| *offset > limit_offset / 2);
    prefix[..end_offset.unwrap_or(limit_offset)]
        .trim_end()
        .into()
}

fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
