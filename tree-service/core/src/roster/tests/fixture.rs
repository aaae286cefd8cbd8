//! A test fixture that builds and formats rosters in a compact notation.
//!
//! `Chief{A{B}, C}; Other; ?Late{D}; !Solo` is two trees, a waiting branch and a standalone bot.
//! The first root is the Main, and `~Old` is archived. A bot's id is its name.

use std::fmt::Debug;

use copse_core::{Result, state::TestStore};
use copse_proto::v1::ErrorReason;

use crate::roster::{
    caller::Caller,
    commands::{BotPatch, InitialPlacement, NewChild, Registration, SettingsPatch},
    state::{
        ArchiveReason, Bot, BotId, Origin, ParentlessPosition, Profile, RootKind, Roster,
        RosterTransaction, TreePosition,
    },
};

pub struct RosterFixture(pub TestStore<Roster>);

impl RosterFixture {
    pub fn new(notation: &str) -> Self {
        let mut fixture = Self(TestStore::new());
        fixture
            .run_transaction(|transaction| build_from_notation(transaction, notation))
            .unwrap();
        assert_eq!(fixture.format_tree(), notation);
        fixture
    }

    pub fn with_settings(mut self, patch: SettingsPatch) -> Self {
        self.update_settings(patch).unwrap();
        self
    }

    pub fn get_roster(&self) -> &Roster {
        self.0.state()
    }

    pub fn get_bot(&self, name: &str) -> &Bot {
        self.get_roster().find_bot(name).unwrap()
    }

    pub fn run_transaction<T>(
        &mut self,
        command: impl Fn(&mut RosterTransaction) -> Result<T>,
    ) -> Result<T> {
        self.0
            .write(|roster, cx| roster.run_transaction(cx, &command))
    }

    pub fn update_settings(&mut self, patch: SettingsPatch) -> Result<()> {
        self.run_transaction(|transaction| transaction.update_settings(&patch))
    }

    pub fn register_bot(&mut self, registration: Registration) -> Result<BotId> {
        self.run_transaction(|transaction| transaction.register_bot(&registration))
    }

    pub fn add_bot(&mut self, name: &str) {
        self.register_bot(build_registration(name)).unwrap();
    }

    pub fn add_bot_with_role(&mut self, name: &str, role: &str) {
        let mut registration = build_registration(name);
        registration.patch.role = Some(role.into());
        self.register_bot(registration).unwrap();
    }

    pub fn add_main(&mut self, name: &str) {
        let main_registration = Registration {
            main: true,
            ..build_registration(name)
        };
        self.register_bot(main_registration).unwrap();
    }

    pub fn update_profile(&mut self, bot: &str, patch: BotPatch) -> Result<BotId> {
        self.run_transaction(|transaction| transaction.update_profile(bot, &patch))
    }

    pub fn grant_bot(&mut self, bot: &str) {
        let patch = BotPatch {
            granted: Some(true),
            ..BotPatch::default()
        };
        self.update_profile(bot, patch).unwrap();
    }

    /// Runs `CreateChild`. An empty `caller` means the owner, and an empty `parent` means
    /// unspecified.
    pub fn create_child(&mut self, caller: &str, name: &str, parent: &str) -> Result<BotId> {
        let child = NewChild {
            id: Some(name.into()),
            name: name.into(),
            role: name.into(),
            parent: (!parent.is_empty()).then(|| parent.into()),
        };
        self.run_transaction(|transaction| {
            Ok(transaction.create_child(&parse_caller(caller), &child)?.id)
        })
    }

    pub fn move_bot(&mut self, caller: &str, bot: &str, parent: &str) -> Result<BotId> {
        self.run_transaction(|transaction| transaction.move_bot(&parse_caller(caller), bot, parent))
    }

    pub fn remove_bot(&mut self, bot: &str) {
        self.run_transaction(|transaction| transaction.remove_bot(bot))
            .unwrap();
    }

    pub fn set_main(&mut self, bot: &str) {
        self.run_transaction(|transaction| transaction.set_main(bot))
            .unwrap();
    }

    pub fn format_tree(&self) -> String {
        let roster = self.get_roster();
        let mut parentless_bots: Vec<_> = roster
            .bots()
            .values()
            .filter_map(|bot| classify_parentless_bot(bot))
            .collect();
        parentless_bots.sort_by_key(|(rank, _, bot)| (*rank, bot.serial));
        let branches = parentless_bots
            .iter()
            .map(|(_, prefix, bot)| format_branch(roster, prefix, bot));
        branches.collect::<Vec<_>>().join("; ")
    }
}

pub fn build_registration(name: &str) -> Registration {
    Registration {
        id: Some(name.into()),
        patch: build_rename_patch(name),
        main: false,
        placement: InitialPlacement::InTeam,
    }
}

pub fn build_rename_patch(name: &str) -> BotPatch {
    BotPatch {
        name: Some(name.into()),
        ..BotPatch::default()
    }
}

pub fn build_max_children_patch(max_children: u32) -> SettingsPatch {
    SettingsPatch {
        max_children: Some(max_children),
        ..SettingsPatch::default()
    }
}

pub fn build_max_depth_patch(max_depth: u32) -> SettingsPatch {
    SettingsPatch {
        max_depth: Some(max_depth),
        ..SettingsPatch::default()
    }
}

pub fn build_auto_root_patch(is_enabled: bool) -> SettingsPatch {
    SettingsPatch {
        auto_root: Some(is_enabled),
        ..SettingsPatch::default()
    }
}

#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, reason: ErrorReason, expected_text: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.reason, reason, "{error}");
    assert!(error.to_string().contains(expected_text), "{error}");
}

pub fn parse_caller(id: &str) -> Caller {
    match id {
        "" => Caller::Owner,
        id => Caller::Bot(id.into()),
    }
}

/// Returns the sort rank and notation prefix of a bot without a parent, or `None` for a child.
fn classify_parentless_bot(bot: &Bot) -> Option<(u8, &'static str, &Bot)> {
    match bot.position {
        TreePosition::Root(RootKind::Team) => Some((0, "", bot)),
        TreePosition::Root(RootKind::Separate) => Some((1, "", bot)),
        TreePosition::Waiting => Some((2, "?", bot)),
        TreePosition::Standalone => Some((3, "!", bot)),
        TreePosition::Archived(_) => Some((4, "~", bot)),
        TreePosition::Child { .. } => None,
    }
}

fn format_branch(roster: &Roster, prefix: &str, bot: &Bot) -> String {
    let children = roster.index().list_children(&bot.id);
    let children: Vec<_> = children
        .map(|child| format_branch(roster, "", roster.expect_bot(child)))
        .collect();
    if children.is_empty() {
        format!("{prefix}{}", bot.get_name())
    } else {
        format!("{prefix}{}{{{}}}", bot.get_name(), children.join(", "))
    }
}

fn build_from_notation(transaction: &mut RosterTransaction, notation: &str) -> Result<()> {
    const PUNCTUATION: [char; 4] = ['{', '}', ',', ';'];
    let mut parents: Vec<BotId> = Vec::new();
    for token in notation.split_inclusive(PUNCTUATION) {
        let word = token.trim_end_matches(PUNCTUATION).trim();
        if !word.is_empty() {
            let id = insert_bot(transaction, word, parents.last())?;
            parents.extend(token.ends_with('{').then_some(id));
        }
        if token.ends_with('}') {
            parents.pop();
        }
    }
    Ok(())
}

fn insert_bot(
    transaction: &mut RosterTransaction,
    word: &str,
    parent: Option<&BotId>,
) -> Result<BotId> {
    let name = word.trim_start_matches(['?', '!', '~']);
    let profile = Profile {
        name: name.into(),
        ..Profile::default()
    };
    let id = transaction.create_bot(Some(name.into()), profile, Origin::Registered)?;
    match parent {
        Some(parent) => transaction.move_under_parent(&id, parent).unwrap(),
        None if word.starts_with('!') => {}
        None if word.starts_with('~') => transaction.archive_bot(&id, ArchiveReason::Idle),
        None if word.starts_with('?') => transaction.detach_bot(&id, ParentlessPosition::Waiting),
        None if transaction.index().main_id.is_none() => drop(transaction.set_main(name)?),
        None => transaction.detach_bot(&id, ParentlessPosition::Root(RootKind::Separate)),
    }
    Ok(id)
}
