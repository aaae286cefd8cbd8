//! Computes the times of a `schedule`.

use copse_core::{Error, Result, Timestamp, text};
use copse_proto::v1;
use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use jiff::tz::TimeZone;

const MAX_CRON_CHARS: usize = 512;

/// A parsed cron expression and its time zone.
pub struct Recurrence {
    cron: Cron,
    time_zone: TimeZone,
}

impl Recurrence {
    pub fn parse(schedule: &v1::Schedule) -> Result<Self> {
        let expression = text::validate_name("schedule.cron", &schedule.cron, MAX_CRON_CHARS)?;
        let create_error = |cause: String| {
            let description = format!(
                "{} is invalid: {cause}; write minute, hour, day, month and weekday, such as \
                 \"0 9 * * FRI\"",
                text::quote_text(expression)
            );
            Error::invalid_field("schedule.cron", description)
        };
        // A sixth field means seconds in some cron dialects, and the year in others.
        let field_count = expression.split_whitespace().count();
        if field_count != 5 && !expression.starts_with('@') {
            return Err(create_error(format!("it has {field_count} fields")));
        }
        let parser = CronParser::builder()
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let cron = parser.parse(expression);
        let cron =
            cron.map_err(|cause| create_error(cause.to_string().trim_end_matches('.').into()))?;
        let time_zone = match schedule.time_zone.as_str() {
            "" => Some(TimeZone::UTC),
            name => TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()),
        };
        let time_zone = time_zone.ok_or_else(|| {
            let name = text::quote_text(&schedule.time_zone);
            let description = format!("{name} is not an IANA time zone, such as Europe/Paris");
            Error::invalid_field("schedule.time_zone", description)
        })?;
        Ok(Self { cron, time_zone })
    }

    /// Returns the first matching time after `start`, if there is one.
    pub fn find_next_time(&self, start: Timestamp) -> Option<Timestamp> {
        let start = self.to_zoned(start)?;
        let next_time = self.cron.find_next_occurrence(&start, false).ok()?;
        Some(Timestamp::from_millis(
            next_time.timestamp().as_millisecond(),
        ))
    }

    /// Formats `time` in the schedule's time zone, such as `Fri 2027-01-15 09:00 CET`.
    pub fn format_time(&self, time: Timestamp) -> Option<String> {
        Some(
            self.to_zoned(time)?
                .strftime("%a %Y-%m-%d %H:%M %Z")
                .to_string(),
        )
    }

    fn to_zoned(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        let time = jiff::Timestamp::from_second(time.as_millis().div_euclid(1000)).ok()?;
        Some(time.to_zoned_datetime(self.time_zone.clone()))
    }
}
