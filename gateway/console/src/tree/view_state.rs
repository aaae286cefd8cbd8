//! The Tree view's expanded branches and search text. They are stored in the URL query, so they
//! persist across reloads.

use maud::{Markup, html};

use crate::{components, format};

/// The number of items that a list shows initially. Each `more` parameter doubles it.
const INITIAL_LIST_SIZE: usize = 100;

/// The query parameters: `q=WORDS`, and any number of `open=ID`, `closed=ID` and `more=LIST`.
pub struct ViewState(Vec<(String, String)>);

impl ViewState {
    pub fn new(query: Vec<(String, String)>) -> Self {
        Self(query)
    }

    pub fn get_search_text(&self) -> &str {
        let search = self.0.iter().find(|(name, _)| name == "q");
        search.map_or("", |(_, text)| text)
    }

    pub fn is_expanded(&self, id: &str, is_expanded_by_default: bool) -> bool {
        self.count_parameters("closed", id) == 0
            && (is_expanded_by_default || self.count_parameters("open", id) > 0)
    }

    /// Returns the visible prefix of `items`, and the "Show more" link of the list called `name`.
    pub fn truncate_list<'a, T>(&self, name: &str, items: &'a [T]) -> (&'a [T], Markup) {
        let size = INITIAL_LIST_SIZE << self.count_parameters("more", name).min(20);
        let (visible_items, hidden_items) = items.split_at(size.min(items.len()));
        let show_more_link = html! {
            @if !hidden_items.is_empty() {
                li.more {
                    a href=(self.build_url_with("more", name)) data-patch {
                        "Show " (format::format_number(hidden_items.len().min(size))) " more"
                    }
                    @if hidden_items.len() > size { span.muted { " of " (format::format_number(hidden_items.len())) } }
                }
            }
        };
        (visible_items, show_more_link)
    }

    /// Renders hidden inputs for the search form, so that a search preserves the view state.
    pub fn render_hidden_inputs(&self) -> Markup {
        let parameters = self
            .0
            .iter()
            .filter(|(name, _)| ["open", "closed", "more"].contains(&&**name));
        html! { @for (name, value) in parameters { (components::render_hidden_input(name, value)) } }
    }

    fn count_parameters(&self, name: &str, value: &str) -> usize {
        self.0
            .iter()
            .filter(|parameter| parameter.0 == name && parameter.1 == value)
            .count()
    }

    fn build_url_with(&self, name: &str, value: &str) -> String {
        let pairs = self.0.iter().map(|(name, value)| (&**name, &**value));
        let pairs = pairs
            .chain([(name, value)])
            .map(|(name, value)| [name, value].map(format::encode_component).join("="));
        format!("/?{}", pairs.collect::<Vec<_>>().join("&"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_more_parameter_doubles_the_visible_items() {
        let items = [(); 450];
        let measure_list = |more_count| {
            let view_state = ViewState::new(vec![("more".into(), "a".into()); more_count]);
            let (visible_items, show_more_link) = view_state.truncate_list("a", &items);
            (visible_items.len(), !show_more_link.0.is_empty())
        };
        let expected = [
            (100, true),
            (200, true),
            (400, true),
            (450, false),
            (450, false),
        ];
        assert_eq!([0, 1, 2, 3, 99].map(measure_list), expected);
    }
}
