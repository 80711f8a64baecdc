//! Takes secrets out of text that is to be stored, or shown to a reviewing model.

#[derive(Clone, Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    /// `known` are values that must never appear.
    pub fn new(known: impl IntoIterator<Item = String>) -> Self {
        Self(known.into_iter().filter(|value| value.len() >= 8).collect())
    }

    pub fn text(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, value| text.replace(value, "[redacted]"))
    }

    /// A command's arguments.
    pub fn words(&self, words: &[String]) -> Vec<String> {
        words.iter().map(|word| self.text(word)).collect()
    }
}
