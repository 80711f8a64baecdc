//! Splits text into words by the shell's quoting alone, with no operators or expansions.

/// `None` if a quote is left open.
pub(crate) fn split(text: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, ' ' | '\t' | '\n') => words.extend(word.take()),
            (None, '#') if word.is_none() => _ = chars.find(|&c| c == '\n'),
            (None, '\'' | '"') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (Some(open), _) if open == c => quote = None,
            (None | Some('"'), '\\') => match chars.next()? {
                '\n' => {}
                c if quote.is_none() || "$`\"\\".contains(c) => {
                    word.get_or_insert_default().push(c)
                }
                c => word.get_or_insert_default().extend(['\\', c]),
            },
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    if quote.is_some() {
        return None;
    }
    Some(words)
}
