//! Parses requests into roster commands. Each error names the malformed field.

use std::collections::BTreeMap;

use copse_core::{Error, Result, Violation, limit, pagination, text};
use copse_proto::v1::{
    CreateChildRequest, RegisterBotRequest, ToolNames, UpdateBotRequest, UpdateSettingsRequest,
};
use copse_store::Call;
use copse_tree_core::roster::{
    BotId, BotPatch, Caller, InitialPlacement, Memory, NewChild, PageRequest, Principal, Profile,
    Registration, Settings, SettingsPatch,
};
use smol_str::SmolStr;

pub fn parse_caller(call: &Call) -> Caller {
    match &call.caller {
        Some(id) if Principal::parse(id) != Principal::Owner => Caller::Bot(id.clone().into()),
        _ => Caller::Owner,
    }
}

/// Parses a bot reference: an id or a name.
pub fn parse_reference(field: &str, bot: &str) -> Result<SmolStr> {
    text::validate_name(field, bot, text::MAX_ID_CHARS).map(SmolStr::new)
}

pub fn parse_optional_parent(parent: &str) -> Result<Option<SmolStr>> {
    parse_optional_reference("parent", parent)
}

pub fn parse_optional_reference(field: &str, bot: &str) -> Result<Option<SmolStr>> {
    filter_non_empty(bot)
        .map(|value| parse_reference(field, value))
        .transpose()
}

pub fn parse_registration(request: RegisterBotRequest) -> Result<Registration> {
    let placement = match (request.standalone, request.root) {
        (false, false) => InitialPlacement::InTeam,
        (false, true) => InitialPlacement::SeparateRoot,
        (true, false) if !request.main => InitialPlacement::Standalone,
        (true, _) => {
            let description = "keeps a bot outside the tree, so it cannot go with main or root";
            return Err(Error::invalid_field("standalone", description));
        }
    };
    let patch = parse_bot_patch(&UpdateBotRequest {
        name: request.name,
        role: request.role,
        label: request.label,
        prompt: request.prompt,
        model: request.model,
        granted: request.granted,
        connectors: request.connectors,
        ..UpdateBotRequest::default()
    })?;
    Ok(Registration {
        id: parse_new_id(&request.id)?,
        patch,
        main: request.main,
        placement,
    })
}

pub fn parse_bot_patch(request: &UpdateBotRequest) -> Result<BotPatch> {
    let mut patch = BotPatch {
        name: parse_optional(&request.name, |value| parse_name("name", value))?,
        role: parse_optional(&request.role, parse_role)?,
        label: parse_optional(&request.label, parse_label)?,
        prompt: parse_optional(&request.prompt, parse_prompt)?,
        model: parse_optional(&request.model, parse_model)?,
        granted: request.granted,
        clear_connectors: false,
        connectors: parse_connectors(&request.connectors)?,
        clear_memory: false,
        memory: parse_memory(&request.memory)?,
    };
    for field in &request.clear {
        match field.as_str() {
            "role" => reset_field(&mut patch.role, SmolStr::default()),
            "label" => reset_field(&mut patch.label, SmolStr::default()),
            "prompt" => reset_field(&mut patch.prompt, SmolStr::default()),
            "model" => reset_field(&mut patch.model, SmolStr::default()),
            "granted" => reset_field(&mut patch.granted, false),
            "connectors" => patch.clear_connectors = true,
            "memory" => patch.clear_memory = true,
            _ => {
                return Err(Error::cannot_clear(
                    field,
                    "role, label, prompt, model, granted, connectors or memory",
                ));
            }
        }
    }
    Ok(patch)
}

pub fn parse_new_child(request: &CreateChildRequest) -> Result<NewChild> {
    let child = NewChild {
        id: parse_new_id(&request.id)?,
        name: parse_name("name", &request.name)?,
        role: parse_role(&request.role)?,
        parent: parse_optional_parent(&request.parent)?,
    };
    if child.role.is_empty() {
        return Err(Error::invalid_field(
            "role",
            "must say what the new bot is for",
        ));
    }
    Ok(child)
}

pub fn parse_settings_patch(request: &UpdateSettingsRequest) -> Result<SettingsPatch> {
    const CLEARABLE_FIELDS: &str = "a field of Settings, such as max_depth";
    let (depth_limit, children_limit) = (Settings::MAX_DEPTH_LIMIT, Settings::MAX_CHILDREN_LIMIT);
    let mut patch = SettingsPatch {
        max_depth: limit::check_range("max_depth", request.max_depth, 1..=depth_limit)?,
        max_children: limit::check_range("max_children", request.max_children, 1..=children_limit)?,
        max_bots: limit::check_range("max_bots", request.max_bots, 1..=Settings::MAX_BOTS_LIMIT)?,
        auto_root: request.auto_root,
        root_name: parse_optional(&request.root_name, |value| parse_name("root_name", value))?,
        bypass_social: request.bypass_social,
        burst_grouping: request.burst_grouping,
        daily_tidy: request.daily_tidy,
        idle_days: parse_days("idle_days", request.idle_days)?,
        archive_idle_days: parse_days("archive_idle_days", request.archive_idle_days)?,
        merge_grace_days: parse_days("merge_grace_days", request.merge_grace_days)?,
        pin_days: parse_days("pin_days", request.pin_days)?,
        model_classify: request.model_classify,
        run_bot_denied_tools: request
            .run_bot_denied_tools
            .as_ref()
            .map(parse_denied_tools)
            .transpose()?,
    };
    for field in &request.clear {
        let defaults = Settings::default();
        // JSON clients use the camelCase field names.
        match field.as_str() {
            "max_depth" | "maxDepth" => reset_field(&mut patch.max_depth, defaults.max_depth),
            "max_children" | "maxChildren" => {
                reset_field(&mut patch.max_children, defaults.max_children)
            }
            "max_bots" | "maxBots" => reset_field(&mut patch.max_bots, defaults.max_bots),
            "auto_root" | "autoRoot" => reset_field(&mut patch.auto_root, defaults.auto_root),
            "root_name" | "rootName" => reset_field(&mut patch.root_name, defaults.root_name),
            "model_classify" | "modelClassify" => {
                reset_field(&mut patch.model_classify, defaults.model_classify);
            }
            "burst_grouping" | "burstGrouping" => {
                reset_field(&mut patch.burst_grouping, defaults.burst_grouping);
            }
            "bypass_social" | "bypassSocial" => {
                reset_field(&mut patch.bypass_social, defaults.bypass_social);
            }
            "run_bot_denied_tools" | "runBotDeniedTools" => {
                reset_field(
                    &mut patch.run_bot_denied_tools,
                    defaults.run_bot_denied_tools,
                );
            }
            "daily_tidy" | "dailyTidy" => reset_field(&mut patch.daily_tidy, defaults.daily_tidy),
            "idle_days" | "idleDays" => reset_field(&mut patch.idle_days, defaults.idle_days),
            "archive_idle_days" | "archiveIdleDays" => {
                reset_field(&mut patch.archive_idle_days, defaults.archive_idle_days)
            }
            "merge_grace_days" | "mergeGraceDays" => {
                reset_field(&mut patch.merge_grace_days, defaults.merge_grace_days)
            }
            "pin_days" | "pinDays" => reset_field(&mut patch.pin_days, defaults.pin_days),
            _ => return Err(Error::cannot_clear(field, CLEARABLE_FIELDS)),
        }
    }
    Ok(patch)
}

pub fn parse_tool_name<'a>(field: &str, name: &'a str) -> Result<&'a str> {
    const MAX_TOOL_CHARS: usize = 512;
    text::validate_name(field, name, MAX_TOOL_CHARS)
}

fn parse_denied_tools(tools: &ToolNames) -> Result<Vec<SmolStr>> {
    const FIELD: &str = "run_bot_denied_tools.names";
    const MAX_DENIED_TOOLS: usize = 1_000;
    limit::check_entry_count(FIELD, tools.names.len(), MAX_DENIED_TOOLS)?;
    parse_each(FIELD, &tools.names, |name| {
        parse_tool_name("", name).map(SmolStr::new)
    })
}

pub fn parse_page(size: i32, token: &str) -> Result<PageRequest> {
    let start = filter_non_empty(token)
        .map_or(Ok(0), str::parse)
        .map_err(|_| {
            Error::invalid_field("page_token", "must be empty, or an earlier next_page_token")
        })?;
    let size = pagination::parse_page_size(size)?;
    Ok(PageRequest { start, size })
}

/// Parses each item of a repeated field. An item's field path is formatted only on error.
pub fn parse_each<I, T>(
    field: &str,
    items: impl IntoIterator<Item = I>,
    mut parse_fn: impl FnMut(I) -> Result<T>,
) -> Result<Vec<T>> {
    let items = items.into_iter().enumerate();
    let results = items.map(|(index, item)| {
        parse_fn(item).map_err(|error| prefix_error_path(field, index, error))
    });
    results.collect()
}

fn prefix_error_path(field: &str, index: usize, error: Error) -> Error {
    let nested_violations = error.violations.into_iter().map(|violation| {
        let separator = if violation.field.is_empty() { "" } else { "." };
        Violation::new(
            format!("{field}[{index}]{separator}{}", violation.field),
            violation.description,
        )
    });
    Error::from_violations(error.reason, nested_violations.collect())
}

fn parse_new_id(id: &str) -> Result<Option<BotId>> {
    let Some(id) = filter_non_empty(id) else {
        return Ok(None);
    };
    let reason = match Principal::parse(text::validate_id("id", id)?) {
        Principal::Local(id) => return Ok(Some(id.into())),
        Principal::Owner => "`owner` is the person",
        Principal::Remote => "`@` marks a remote bot",
        Principal::RunBot { .. } => "`run:` marks a workflow's bot",
    };
    let description = format!("is reserved, since {reason}; choose another");
    Err(Error::invalid_field("id", description))
}

pub fn parse_name(field: &str, name: &str) -> Result<SmolStr> {
    text::validate_name(field, name, Profile::MAX_NAME_CHARS).map(SmolStr::new)
}

pub fn parse_role(role: &str) -> Result<SmolStr> {
    text::check_length("role", role.trim(), Profile::MAX_ROLE_CHARS).map(SmolStr::new)
}

fn parse_label(label: &str) -> Result<SmolStr> {
    filter_non_empty(label.trim())
        .map_or(Ok(SmolStr::default()), |label| parse_name("label", label))
}

pub fn parse_model(model: &str) -> Result<SmolStr> {
    filter_non_empty(model.trim()).map_or(Ok(SmolStr::default()), |model| {
        text::validate_name("model", model, Profile::MAX_MODEL_CHARS).map(SmolStr::new)
    })
}

pub fn parse_prompt(prompt: &str) -> Result<SmolStr> {
    text::check_length("prompt", prompt, Profile::MAX_PROMPT_CHARS).map(SmolStr::new)
}

fn parse_connectors(enabled_by_name: &BTreeMap<String, bool>) -> Result<BTreeMap<String, bool>> {
    for connector in enabled_by_name.keys() {
        text::validate_id("connectors", connector)?;
    }
    Ok(enabled_by_name.clone())
}

fn parse_days(field: &str, value: Option<u32>) -> Result<Option<u32>> {
    limit::check_range(field, value, 0..=Settings::MAX_DAYS)
}

fn parse_memory(entries: &[String]) -> Result<Vec<SmolStr>> {
    parse_each("memory", entries, |entry| match entry.trim() {
        "" => Err(Error::invalid_field("", "must not be empty")),
        _ => text::check_length("", entry, Memory::MAX_ENTRY_CHARS).map(SmolStr::new),
    })
}

pub fn filter_non_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

pub fn parse_optional(
    text: &Option<String>,
    parse_fn: impl FnOnce(&str) -> Result<SmolStr>,
) -> Result<Option<SmolStr>> {
    text.as_deref().map(parse_fn).transpose()
}

/// Sets `field` to `default` unless the request also sets it: a value takes precedence over
/// `clear`.
fn reset_field<T>(field: &mut Option<T>, default: T) {
    field.get_or_insert(default);
}
