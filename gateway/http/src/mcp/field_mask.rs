//! Parses the field mask in a tool's proto option, such as `run! task(title brief!) wait=45s`.

use std::borrow::Cow;

use copse_client::json_schema::get_plain_name;
use prost_reflect::{
    EnumDescriptor, EnumValueDescriptor, FieldDescriptor, Kind, MessageDescriptor,
};

/// A field that a mask selects, with its modifiers.
#[derive(Clone)]
pub struct SelectedField {
    pub field: FieldDescriptor,
    pub is_required: bool,
    /// Whether the field holds a channel agent's id.
    pub is_agent: bool,
    pub default: Option<String>,
    /// The selected subfields. Empty if the entire field is selected.
    pub subfields: Vec<SelectedField>,
    /// The allowed values, if the field is an enum.
    pub choices: Vec<EnumValueDescriptor>,
}

impl SelectedField {
    fn new(field: FieldDescriptor) -> Self {
        let kind = field.kind();
        let values = kind.as_enum().into_iter().flat_map(EnumDescriptor::values);
        Self {
            choices: values.skip(1).collect(),
            field,
            is_required: false,
            is_agent: false,
            default: None,
            subfields: Vec::new(),
        }
    }

    pub fn list_choice_names(&self) -> Vec<String> {
        self.choices.iter().map(get_plain_name).collect()
    }
}

/// Parses the mask `text` for `message`. Panics if it is invalid, because masks are compiled into
/// the program.
pub fn parse_mask(message: &MessageDescriptor, text: &str) -> Vec<SelectedField> {
    let spaced_text = text.replace('(', " ( ").replace(')', " ) ");
    parse_selections(message, &mut spaced_text.split_whitespace())
}

/// Returns `subfields`, or all fields of `message` if `subfields` is empty.
pub fn select_all_if_empty<'a>(
    subfields: &'a [SelectedField],
    message: &MessageDescriptor,
) -> Cow<'a, [SelectedField]> {
    match subfields {
        [] => message.fields().map(SelectedField::new).collect(),
        selections => selections.into(),
    }
}

fn parse_selections(
    message: &MessageDescriptor,
    tokens: &mut dyn Iterator<Item = &str>,
) -> Vec<SelectedField> {
    let mut selections = Vec::<SelectedField>::new();
    while let Some(token) = tokens.next().filter(|&token| token != ")") {
        if token == "(" {
            let parent = selections
                .last_mut()
                .expect("an opening parenthesis follows a field name");
            if let Kind::Message(nested_message) = parent.field.kind() {
                parent.subfields = parse_selections(&nested_message, tokens);
            } else {
                let value_names: Vec<_> =
                    (&mut *tokens).take_while(|&token| token != ")").collect();
                parent
                    .choices
                    .retain(|choice| value_names.contains(&&*get_plain_name(choice)));
                assert_eq!(
                    parent.choices.len(),
                    value_names.len(),
                    "unknown enum value in {value_names:?}"
                );
            }
            continue;
        }
        let (name, default) = token.split_once('=').unzip();
        let name = name.unwrap_or(token).trim_matches(['@', '!']);
        let field = message
            .get_field_by_name(name)
            .unwrap_or_else(|| panic!("{} has no field {name}", message.name()));
        selections.push(SelectedField {
            is_required: token.ends_with('!'),
            is_agent: token.starts_with('@'),
            default: default.map(String::from),
            ..SelectedField::new(field)
        });
    }
    selections
}
