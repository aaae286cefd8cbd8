//! `RoleProfile`: the features of a bot's role that placement and search compare.

use std::cmp::Reverse;

use copse_core::case_fold::fold_case;
use smol_str::SmolStr;

use super::{
    domain::{Area, Domain},
    features::{Features, build_stem_key},
    group::{GroupKey, Topic},
    identity::RoleIdentity,
    text::RoleText,
    tokenizer,
    tokenizer::{Term, Word, hash_subject},
    vocabulary::WordKind,
};

/// The number of leading prompt characters analyzed. A prompt usually states the role first.
const MAX_PROMPT_PREFIX_CHARS: usize = 1_000;
const MAX_WORD_KEYS: usize = 6;

#[derive(Clone, Debug, PartialEq)]
pub struct RoleProfile {
    keys: Box<[GroupKey]>,
    domain: Option<Domain>,
    /// The weighted terms of the name, the label and the description.
    pub(super) features: Features,
    /// The case-folded name, label and role, one per line, for phrase search.
    pub(super) folded_text: Box<str>,
    /// The hash of the name without its generic and lead words.
    subject: Term,
    has_lead_name: bool,
    is_domain_in_name: bool,
    is_executive: bool,
    is_non_lead_manager: bool,
    pub(super) identity: RoleIdentity,
}

impl RoleProfile {
    pub fn from_text(text: RoleText) -> Self {
        let prompt_prefix: String = text.prompt.chars().take(MAX_PROMPT_PREFIX_CHARS).collect();
        let name = tokenizer::tokenize_name(text.name);
        let [label, role, prompt, tools] =
            [text.label, text.role, &prompt_prefix, &text.tools.join(" ")]
                .map(tokenizer::tokenize_prose);
        // `name` is reversed so that its last word, the head noun, breaks ties: a "Business
        // Reporter" is a reporter.
        let reversed_name = name.iter().rev().cloned().collect();
        let sources = [
            (&reversed_name, 3, u32::MAX),
            (&label, 2, u32::MAX),
            (&role, 2, u32::MAX),
            // The scores of `prompt` and `tools` are capped, so that neither alone outweighs
            // `name`.
            (&prompt, 1, 2),
            (&tools, 1, 2),
        ];
        let get_domain = |word: &Word| match word.kind {
            WordKind::Domain(domain) => Some(domain),
            _ => None,
        };
        let domain = find_best_candidate(sources, get_domain).or(text.model_domain);
        let subdomain = find_best_candidate(sources, |word| {
            word.subdomain.filter(|_| get_domain(word) == domain)
        });
        let description = if role.is_empty() {
            [&label[..], &prompt].concat()
        } else {
            role.clone()
        };
        Self {
            keys: build_keys(&name, label.iter().chain(&role), domain, subdomain),
            domain,
            features: Features::new(&name, label.iter().chain(&description)),
            folded_text: format!(
                "{}\n{}\n{}",
                fold_case(text.name),
                fold_case(text.label),
                fold_case(text.role)
            )
            .into(),
            subject: hash_subject(&name),
            has_lead_name: is_lead_name(&name),
            is_domain_in_name: domain.is_some()
                && name.iter().any(|word| get_domain(word) == domain),
            is_executive: name.iter().any(is_executive_title),
            is_non_lead_manager: is_non_lead_manager(&name, &role),
            identity: RoleIdentity::new(&text, &name, &label, &description),
        }
    }

    /// Returns the groups that the role belongs to, most specific first. The last is its area.
    pub fn keys(&self) -> &[GroupKey] {
        &self.keys
    }

    pub fn has_key(&self, key: &GroupKey) -> bool {
        self.keys.contains(key)
    }

    pub fn domain(&self) -> Option<Domain> {
        self.domain
    }

    /// Returns whether the name has a word of the domain. Otherwise the domain is only inferred from
    /// the description.
    pub fn is_domain_in_name(&self) -> bool {
        self.is_domain_in_name
    }

    /// Returns whether the name denotes the head of a whole organization, who belongs under no lead.
    pub fn is_executive(&self) -> bool {
        self.is_executive
    }

    /// Returns whether the role has the word or subdomain of `key` anywhere in its text.
    pub fn mentions_topic(&self, key: &GroupKey) -> bool {
        matches!(key, GroupKey::Word(topic) if self.features.get(topic.get_feature_key()).is_some())
    }

    /// Returns whether the name denotes a lead, such as "Kitchen Manager", "Head of Sales" or
    /// "测试负责人".
    pub fn has_lead_name(&self) -> bool {
        self.has_lead_name
    }

    /// Returns whether both the name and the role text indicate a lead of other bots.
    pub fn is_lead_role(&self) -> bool {
        self.has_lead_name && !self.is_non_lead_manager
    }

    /// Returns whether the name matches `key`: "Life", "Life Team" or "Life Lead" for the life
    /// domain.
    pub fn is_named_for(&self, key: &GroupKey) -> bool {
        self.has_subject(key.get_subject())
    }

    /// Like [`Self::is_named_for`], but takes the result of [`GroupKey::get_subject`].
    pub fn has_subject(&self, subject: Term) -> bool {
        self.subject == subject
    }

    pub fn get_projects(&self) -> &[GroupKey] {
        &self.keys[..self.keys.partition_point(|key| key.get_breadth() == 0)]
    }

    pub(super) fn has_term(&self, term: &Term) -> bool {
        self.features.get(build_stem_key(*term)).is_some()
    }
}

/// Returns the candidate with the highest weighted score. Each entry of `sources` is (words, weight
/// per word, maximum score per candidate). Ties are broken by first occurrence.
fn find_best_candidate<T: Copy + PartialEq>(
    sources: [(&Vec<Word>, u32, u32); 5],
    get_candidate: impl Fn(&Word) -> Option<T>,
) -> Option<T> {
    let mut scores: Vec<(T, u32)> = Vec::new();
    for (words, weight, max_score) in sources {
        let mut counted_stems: Vec<(&SmolStr, T)> = Vec::new();
        for word in words {
            let Some(candidate) = get_candidate(word) else {
                continue;
            };
            let source_score = counted_stems
                .iter()
                .filter(|(_, other)| *other == candidate)
                .count() as u32
                * weight;
            if source_score < max_score && !counted_stems.contains(&(&word.stem, candidate)) {
                counted_stems.push((&word.stem, candidate));
                match scores.iter_mut().find(|(other, _)| *other == candidate) {
                    Some((_, score)) => *score += weight,
                    None => scores.push((candidate, weight)),
                }
            }
        }
    }
    let best_entry = scores.into_iter().min_by_key(|(_, score)| Reverse(*score));
    best_entry.map(|(candidate, _)| candidate)
}

fn build_keys<'a>(
    name: &'a [Word],
    description: impl Iterator<Item = &'a Word>,
    domain: Option<Domain>,
    subdomain: Option<&str>,
) -> Box<[GroupKey]> {
    let projects = name.iter().filter(|word| is_project(word));
    let mut keys = collect_distinct(
        projects.map(Topic::from_word).map(GroupKey::Project),
        usize::MAX,
    );
    keys.extend(domain.map(GroupKey::Domain));
    keys.extend(subdomain.map(Topic::from_subdomain).map(GroupKey::Word));
    let is_subdomain =
        |word: &Word| subdomain.is_some_and(|subdomain| subdomain.eq_ignore_ascii_case(&word.text));
    let topics = name
        .iter()
        .chain(description)
        .filter(|word| is_topic(word) && !is_subdomain(word));
    let topics = topics.map(Topic::from_word).map(GroupKey::Word);
    keys.extend(collect_distinct(topics, MAX_WORD_KEYS));
    keys.push(GroupKey::Area(Area::from_domain(domain)));
    keys.into()
}

fn collect_distinct(keys: impl Iterator<Item = GroupKey>, max_count: usize) -> Vec<GroupKey> {
    let mut distinct_keys = Vec::new();
    for key in keys {
        if distinct_keys.len() < max_count && !distinct_keys.contains(&key) {
            distinct_keys.push(key);
        }
    }
    distinct_keys
}

pub(super) fn is_topic(word: &Word) -> bool {
    matches!(word.kind, WordKind::Domain(_) | WordKind::Unknown) && !word.is_distinguishing_suffix()
}

/// Returns whether `word` is a project name. Words with a job or activity suffix are excluded:
/// "Wrangler", "Catering".
fn is_project(word: &Word) -> bool {
    let is_activity = word.text.to_lowercase().ends_with("ing");
    word.kind == WordKind::Unknown
        && !word.is_distinguishing_suffix()
        && !word.has_job_suffix()
        && !is_activity
}

fn is_executive_title(word: &Word) -> bool {
    ["ceo", "president"]
        .iter()
        .any(|title| word.text.eq_ignore_ascii_case(title))
}

/// Returns whether `name` ends with a lead word or starts like "Head of". "Lead Generation" and
/// "Head Office" do not match.
fn is_lead_name(name: &[Word]) -> bool {
    let words = name.iter().filter(|word| word.kind != WordKind::Generic);
    let words: Vec<&Word> = words
        .filter(|word| !word.is_distinguishing_suffix())
        .collect();
    match words[..] {
        [.., last] if last.kind == WordKind::Lead => true,
        [first, second, ..] => first.kind == WordKind::Lead && second.stem == "of",
        _ => false,
    }
}

/// Returns whether `name` contains "manager" but the non-empty `role` has no management word. A
/// "Password Manager" or "Release Manager" is often not a lead.
fn is_non_lead_manager(name: &[Word], role: &[Word]) -> bool {
    let is_manager = |word: &Word| word.text.eq_ignore_ascii_case("manager") || word.text == "经理";
    if role.is_empty() || !name.iter().any(is_manager) {
        return false;
    }
    let management_words = tokenizer::tokenize_prose(
        "manage run coordinate oversee supervise delegate team 管理 协调 统筹 团队",
    );
    let is_management_word = |word: &Word| {
        word.kind == WordKind::Lead || management_words.iter().any(|other| other.stem == word.stem)
    };
    !role.iter().any(is_management_word)
}

impl GroupKey {
    /// Returns the group for a team's `name`. A domain or area matches only by its exact label, so
    /// a "Kitchen" team does not represent all of Life.
    pub fn from_team_name(name: &str) -> Self {
        let role = RoleProfile::from_text(RoleText {
            name,
            ..RoleText::default()
        });
        let areas = [Area::Personal, Area::Work].map(Self::Area);
        let matching_key = role
            .keys()
            .iter()
            .chain(&areas)
            .find(|key| key.matches_name(name));
        let create_name_key = || Self::from_label(name);
        matching_key
            .or(role.get_projects().first())
            .cloned()
            .unwrap_or_else(create_name_key)
    }
}
