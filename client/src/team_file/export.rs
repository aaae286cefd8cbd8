//! Serializes a tree of bots as a team file that parses back to the same bots.

use copse_proto::v1::Bot;
use serde::{Serialize, Serializer};

use crate::{
    BotForest,
    workflow_file::export::{format_json_file, format_yaml_file, serialize_text},
};

#[derive(Serialize)]
struct FileBot<'a> {
    name: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    role: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    model: Text<'a>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    prompt: Text<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<Self>,
}

struct Text<'a>(&'a str);

impl Text<'_> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_text(self.0, serializer)
    }
}

fn build_file_bot<'a>(forest: &BotForest<'a>, bot: &'a Bot) -> FileBot<'a> {
    let children = forest.get_children(bot).iter();
    FileBot {
        name: Text(&bot.name),
        role: Text(&bot.role),
        model: Text(&bot.model),
        prompt: Text(&bot.prompt),
        children: children
            .map(|child| build_file_bot(forest, child))
            .collect(),
    }
}

pub fn to_yaml<'a>(forest: &BotForest<'a>, root: &'a Bot) -> String {
    format_yaml_file(&build_file_bot(forest, root))
}

pub fn to_json<'a>(forest: &BotForest<'a>, root: &'a Bot) -> String {
    format_json_file(&build_file_bot(forest, root))
}
