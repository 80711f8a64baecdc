//! Durations and sizes as people type them.

use std::time::Duration;

/// Less than this cannot start a program, and is likely a forgotten unit.
const LEAST_MEMORY: u64 = 1 << 20;

/// A positive number, and its unit in lower case.
fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    Some((
        number.parse().ok().filter(|&number| number > 0.0)?,
        unit.trim().to_ascii_lowercase(),
    ))
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = number_and_unit(text).and_then(|(number, unit)| match unit.as_str() {
        "ms" => Some(number / 1000.0),
        "" | "s" => Some(number),
        "m" | "min" => Some(number * 60.0),
        "h" => Some(number * 3600.0),
        "d" => Some(number * 86400.0),
        _ => None,
    });
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a time such as 500ms, 30s, 10m or 2h")
}

/// Every unit is a power of 1024.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = number_and_unit(text).and_then(|(number, unit)| {
        let prefix = unit
            .strip_suffix("ib")
            .or(unit.strip_suffix('b'))
            .unwrap_or(&unit);
        let power = ["", "k", "m", "g", "t"]
            .iter()
            .position(|known| *known == prefix)?;
        Some(number * 1024_f64.powi(power as i32))
    });
    let fits = |bytes: &f64| (LEAST_MEMORY as f64..i64::MAX as f64).contains(bytes);
    bytes
        .filter(fits)
        .map(|bytes| bytes as u64)
        .ok_or("expected a size of at least 1M, such as 512M or 2G")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        assert_eq!(
            ["90", "90s", "1.5m", "90000 ms"].map(duration),
            [Ok(Duration::from_secs(90)); 4]
        );
        assert_eq!(
            ["2G", "2gb", "2GiB", "2048M", "2147483648"].map(size),
            [Ok(2 << 30); 5]
        );
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "0", "-1", "1x", "1.2.3", "s", &"9".repeat(400)] {
            assert!(duration(text).is_err() && size(text).is_err(), "{text}");
        }
        assert!(size("512").is_err());
    }
}
