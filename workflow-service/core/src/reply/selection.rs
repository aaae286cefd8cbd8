//! Selects one value for each output from a reply's candidates, or returns the defect that prevents
//! it.

use super::{
    Context, Defect, EarlyEnd, Outputs, VerdictMatch,
    compare::{Statement, get_first_line},
    copies, is_same_name, match_verdict,
    outputs::{Candidate, Origin},
    quotation::find_introduction,
    rejection::is_failure_phrase,
    verdict,
};

/// Inserts each unambiguous value into `outputs`, and returns the first defect of the remaining
/// outputs.
pub fn select_outputs(
    mut candidates: Vec<Candidate>,
    context: &Context,
    outputs: &mut Outputs,
) -> Result<(), Defect> {
    candidates.retain(|candidate| !candidate.value.trim().is_empty());
    let mut result = Ok(());
    for (index, output) in context.node.outputs.iter().enumerate() {
        let output_candidates = candidates
            .iter()
            .filter(|candidate| candidate.output_index == index);
        match select_value(&output.name, output_candidates, context) {
            Ok(Some(value)) => _ = outputs.insert(output.name.clone(), value.into()),
            Ok(None) => {}
            Err(defect) => result = result.and(Err(defect)),
        }
    }
    result
}

/// Returns the value of the output `name`, selected from its `candidates`.
fn select_value<'a>(
    name: &str,
    candidates: impl Iterator<Item = &'a Candidate<'a>>,
    context: &Context,
) -> Result<Option<&'a str>, Defect> {
    let allowed_values = (context.get_allowed_values)(name);
    let is_equivalent = |value: &str, other_value: &str| {
        let (value_line, other_line) = (get_first_line(value), get_first_line(other_value));
        let heads = [&value_line, &other_line].map(|line| Statement::parse(line).head);
        value == other_value || (!allowed_values.is_empty() && is_same_name(heads[0], heads[1]))
    };
    let mut selected_candidate: Option<&Candidate> = None;
    for candidate in candidates {
        if selected_candidate.is_some_and(|previous_candidate| {
            !is_equivalent(&previous_candidate.value, &candidate.value)
        }) {
            return Err(Defect::ConflictingValues(name.into()));
        }
        selected_candidate = Some(candidate);
    }
    let Some(candidate) = selected_candidate else {
        return match allowed_values[..] {
            [] => Ok(None),
            _ => Err(Defect::MissingVerdict(name.into())),
        };
    };
    copies::check_candidate(candidate, context)?;
    if !allowed_values.is_empty() {
        check_verdict(name, candidate, &allowed_values)?;
    }
    Ok(Some(&candidate.value))
}

fn check_verdict(name: &str, candidate: &Candidate, allowed_values: &[&str]) -> Result<(), Defect> {
    let (value, origin) = (&*candidate.value, candidate.origin);
    match match_verdict(value, allowed_values) {
        VerdictMatch::Equal(_) => {}
        _ if EarlyEnd::parse_value(value).is_some() => {}
        VerdictMatch::Near(expected) => {
            return Err(Defect::NearVerdict {
                name: name.into(),
                value: get_first_line(value).trim().into(),
                expected: expected.into(),
            });
        }
        // An apology or an error message must not take the `otherwise` edge.
        VerdictMatch::Other if origin == Origin::WholeText => {
            let line = get_first_line(value);
            let statement = Statement::parse(&line);
            if !(statement.comment.is_empty() && is_failure_phrase(statement.head)) {
                return Err(Defect::MissingVerdict(name.into()));
            }
        }
        VerdictMatch::Other if origin != Origin::Structured && verdict::is_sentence(value) => {
            return Err(Defect::SentenceVerdict(name.into()));
        }
        VerdictMatch::Other => {}
    }
    if let Some(line) = find_introduction(candidate.adjacent_text.preceding_text) {
        let (name, line) = (name.into(), line.into());
        return Err(Defect::IntroducedVerdict { name, line });
    }
    if origin != Origin::Structured
        && let Some(line) = verdict::find_contradiction(
            value,
            candidate.adjacent_text.following_text,
            allowed_values,
        )
    {
        let name = name.into();
        return Err(Defect::ContradictedVerdict { name, line });
    }
    Ok(())
}
