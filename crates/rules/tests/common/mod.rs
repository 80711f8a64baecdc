use std::sync::Arc;

use ringfence_base::{Error, Source};
use ringfence_rules::{FileTrust, Rules};

pub fn source(text: &str) -> Arc<Source> {
    Arc::new(Source {
        path: "test.rules".into(),
        text: text.into(),
    })
}

pub fn load(text: &str) -> Result<Rules, Error> {
    let mut rules = Rules::default();
    rules.load(&source(text), FileTrust::Full).map(|()| rules)
}

pub fn argv(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}
