//! Times at which a pool keeps another number warm.

use std::{fmt, str::FromStr};

use jiff::{
    SignedDuration, Span, Timestamp, Unit,
    civil::{Date, DateTime},
    fmt::temporal::Pieces,
    tz::{AmbiguousOffset, TimeZone},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;

/// A stretch of time, once or again and again, by the clocks of one place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Schedule {
    /// For people. The pool's status says which one applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// When it first begins, such as 2027-01-04T08:00.
    pub start: LocalTime,
    /// When it first ends.
    pub end: LocalTime,
    /// The IANA time zone of those times, such as Europe/Berlin or UTC.
    pub time_zone: String,
    /// daily, weekly, monthly or yearly. A month that lacks the day uses its last. Without this, it is once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeat>,
    /// The last day on which it may begin, such as 2027-12-31.
    #[schemars(with = "Option<String>")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Date>,
    /// How many to keep ready meanwhile.
    #[schemars(with = "i32", range(min = 0))]
    pub warm: u32,
}

/// How often a schedule comes round.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Repeat {
    Daily,
    Weekly,
    Monthly,
    Yearly,
}

impl Repeat {
    /// The unit, and the fewest days that it has.
    fn period(self) -> (Unit, i64) {
        match self {
            Self::Daily => (Unit::Day, 1),
            Self::Weekly => (Unit::Week, 7),
            Self::Monthly => (Unit::Month, 28),
            Self::Yearly => (Unit::Year, 365),
        }
    }

    /// How many whole periods lie between two times.
    fn count(self, from: DateTime, to: DateTime) -> Option<i64> {
        let span = from.until((self.period().0, to)).ok()?;
        Some(match self {
            Self::Daily => span.get_days().into(),
            Self::Weekly => span.get_weeks().into(),
            Self::Monthly => span.get_months().into(),
            Self::Yearly => span.get_years().into(),
        })
    }

    fn times(self, count: i64) -> Option<Span> {
        match self {
            Self::Daily => Span::new().try_days(count),
            Self::Weekly => Span::new().try_weeks(count),
            Self::Monthly => Span::new().try_months(count),
            Self::Yearly => Span::new().try_years(count),
        }
        .ok()
    }
}

/// What a wall clock shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LocalTime(pub DateTime);

crate::serde_as_text!(LocalTime);

impl FromStr for LocalTime {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wrong = |how| Invalid::new(format!("{} {how}", Invalid::quote(text)));
        let pieces =
            Pieces::parse(text.trim()).map_err(|_| wrong("is not a time such as 2027-01-04T08:00"))?;
        if pieces.offset().is_some() || pieces.time_zone_annotation().is_some() {
            return Err(wrong("has a zone or an offset; leave that to timeZone"));
        }
        Ok(Self(pieces.date().to_datetime(pieces.time().unwrap_or_default())))
    }
}

impl fmt::Display for LocalTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The first moment at which the zone's clocks show `time` or later. Clocks skip an hour in spring, and show one
/// twice in autumn.
fn moment(zone: &TimeZone, time: DateTime) -> Option<Timestamp> {
    let reading = zone.to_ambiguous_timestamp(time);
    let earlier = reading.earlier().ok()?;
    match reading.offset() {
        AmbiguousOffset::Gap { .. } => zone.following(earlier).next().map(|jump| jump.timestamp()),
        _ => Some(earlier),
    }
}

impl Schedule {
    /// The time in force at `now`, or else the next one, as its beginning and its end. `None` if there is no other.
    pub fn current_or_next(&self, now: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let zone = TimeZone::get(&self.time_zone).ok()?;
        let start = self.start.0;
        let end = self.end.0;
        let bounds = |(from, to)| Some((moment(&zone, from)?, moment(&zone, to)?));
        let is_ahead = |(from, to): &(_, _)| from < to && now < *to;
        let Some(repeat) = self.repeat else { return bounds((start, end)).filter(is_ahead) };
        // Each is counted from the first, so that a short month does not move the ones after it.
        let nth = |count| {
            let later = repeat.times(count)?;
            let from = start.checked_add(later).ok()?;
            let to = end.checked_add(later).ok()?;
            // A short month may have put both on its last day.
            Some((from, if from < to { to } else { from.checked_add(end.duration_since(start)).ok()? }))
        };
        let first = (repeat.count(start, zone.to_datetime(now))? - 1).max(0);
        (first..first + 5)
            .map_while(nth)
            .take_while(|(from, _)| self.until.is_none_or(|last| from.date() <= last))
            .filter_map(bounds)
            .find(is_ahead)
    }

    /// Errors name the field within the schedule.
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let remedy =
            format!("{} is not an IANA time zone, such as Europe/Berlin", Invalid::quote(&self.time_zone));
        Invalid::unless(
            TimeZone::get(&self.time_zone).is_ok_and(|zone| !zone.is_unknown()),
            "timeZone",
            &remedy,
        )?;
        Invalid::unless(self.start < self.end, "end", "must be after start")?;
        let Some(repeat) = self.repeat else {
            return Invalid::unless(self.until.is_none(), "until", "needs repeat");
        };
        let days = repeat.period().1;
        let fits = self.end.0.duration_since(self.start.0) <= SignedDuration::from_hours(24 * days);
        let remedy = format!(
            "is more than {days} day(s) after start, so it would overlap its repeat; until ends the series"
        );
        Invalid::unless(fits, "end", &remedy)?;
        Invalid::unless(self.until.is_none_or(|last| self.start.0.date() <= last), "until", "is before start")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Follows a schedule from `from` as an autoscaler does, and lists its first times in UTC.
    fn times(mut schedule: Value, from: &str, count: usize) -> Vec<String> {
        schedule["warm"] = 1.into();
        let schedule: Schedule = serde_json::from_value(schedule).unwrap();
        schedule.validate().unwrap();
        let first = schedule.current_or_next(from.parse().unwrap());
        let show = |(begin, end): (Timestamp, Timestamp)| {
            assert_eq!(schedule.current_or_next(begin), Some((begin, end)));
            assert_eq!(schedule.current_or_next(end - SignedDuration::from_secs(1)), Some((begin, end)));
            format!("{} {:#}", begin.strftime("%F %R"), end.duration_since(begin))
        };
        std::iter::successors(first, |(_, end)| schedule.current_or_next(*end))
            .take(count)
            .map(show)
            .collect()
    }

    fn berlin(start: &str, end: &str, repeat: &str) -> Value {
        json!({"start": start, "end": end, "repeat": repeat, "timeZone": "Europe/Berlin"})
    }

    #[test]
    fn office_hours_follow_the_wall_clock_across_daylight_saving() {
        let hours = || berlin("2020-01-01T08:00", "2020-01-01T18:00", "daily");
        assert_eq!(times(hours(), "2027-03-27T00:00Z", 2), ["2027-03-27 07:00 10h", "2027-03-28 06:00 10h"]);
        assert_eq!(times(hours(), "2027-10-30T00:00Z", 2), ["2027-10-30 06:00 10h", "2027-10-31 07:00 10h"]);
    }

    #[test]
    fn a_night_is_an_hour_shorter_in_spring_and_longer_in_autumn() {
        let nights = || berlin("2020-01-04T22:00", "2020-01-05T06:00", "weekly");
        assert_eq!(times(nights(), "2027-03-27T00:00Z", 2), ["2027-03-27 21:00 7h", "2027-04-03 20:00 8h"]);
        assert_eq!(times(nights(), "2027-10-30T00:00Z", 1), ["2027-10-30 20:00 9h"]);
    }

    #[test]
    fn a_skipped_time_is_the_jump_and_a_doubled_one_counts_once() {
        let from_half_past = |end| berlin("2020-01-01T02:30", end, "daily");
        assert_eq!(
            times(from_half_past("2020-01-01T03:15"), "2027-03-28T00:00Z", 1),
            ["2027-03-28 01:00 15m"]
        );
        assert_eq!(
            times(from_half_past("2020-01-01T02:45"), "2027-03-28T00:00Z", 1),
            ["2027-03-29 00:30 15m"]
        );
        assert_eq!(
            times(from_half_past("2020-01-01T02:45"), "2027-10-31T00:00Z", 2),
            ["2027-10-31 00:30 15m", "2027-11-01 01:30 15m"]
        );
    }

    #[test]
    fn a_day_that_a_month_or_a_year_lacks_is_its_last() {
        let monthly =
            times(berlin("2027-01-31T12:00", "2027-01-31T13:00", "monthly"), "2020-01-01T00:00Z", 4);
        assert_eq!(
            monthly,
            ["2027-01-31 11:00 1h", "2027-02-28 11:00 1h", "2027-03-31 10:00 1h", "2027-04-30 10:00 1h"]
        );
        let yearly = times(berlin("2024-02-29T12:00", "2024-02-29T13:00", "yearly"), "2027-01-01T00:00Z", 2);
        assert_eq!(yearly, ["2027-02-28 11:00 1h", "2028-02-29 11:00 1h"]);
    }

    #[test]
    fn a_monthly_time_ends_on_the_same_day_however_long_the_month() {
        let month_end = times(berlin("2027-01-25", "2027-02-01", "monthly"), "2027-02-02T00:00Z", 1);
        assert_eq!(month_end, ["2027-02-24 23:00 96h"]);
        let night = times(berlin("2027-01-30T22:00", "2027-01-31T06:00", "monthly"), "2027-02-02T00:00Z", 1);
        assert_eq!(night, ["2027-02-28 21:00 8h"]);
    }

    #[test]
    fn a_series_ends_with_its_last_day_and_a_single_time_with_itself() {
        let mut series = berlin("2027-01-01T23:00", "2027-01-02T01:00", "daily");
        series["until"] = "2027-01-02".into();
        assert_eq!(times(series, "2020-01-01T00:00Z", 9), ["2027-01-01 22:00 2h", "2027-01-02 22:00 2h"]);
        let once = json!({"start": "2027-01-01", "end": "2027-03-01", "timeZone": "UTC"});
        assert_eq!(times(once, "2027-02-01T00:00Z", 9), ["2027-01-01 00:00 1416h"]);
    }
}
