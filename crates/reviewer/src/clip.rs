//! Shortens a text to its two ends, with a note of how much is left out.

/// The two ends of `text`, at most `limit` bytes together, around a note of what is missing.
///
/// Half a secret is not recognised as one, so the cuts fall between lines or words if there are any.
pub(crate) fn clipped(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let (head, _) = text.split_at(text.floor_char_boundary(limit / 2));
    let (_, tail) = text.split_at(text.ceil_char_boundary(text.len() - limit / 2));
    let breaks = ['\n', ',', ' ', '"'];
    let is_long = |part: &&str| part.len() >= limit / 4;
    let head = breaks
        .iter()
        .find_map(|&c| Some(head.rsplit_once(c)?.0).filter(is_long))
        .unwrap_or(head);
    let tail = breaks
        .iter()
        .find_map(|&c| Some(tail.split_once(c)?.1).filter(is_long))
        .unwrap_or(tail);
    format!(
        "{head} [{} bytes left out] {tail}",
        text.len() - head.len() - tail.len()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_between_words_or_else_between_characters() {
        assert_eq!(
            clipped("first second third fourth", 16),
            "first [14 bytes left out] fourth"
        );
        assert_eq!(clipped("ééééé", 6), "é [6 bytes left out] é");
        assert_eq!(clipped("short", 5), "short");
    }
}
