//! A probe's rows, for people and for programs.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::row::{Row, Status};

const JSON_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub rows: Vec<Row>,
}

impl Report {
    fn named(&self, status: Status) -> Vec<&str> {
        self.rows
            .iter()
            .filter(|row| row.status == status)
            .map(|row| row.name.as_str())
            .collect()
    }

    /// The names of the rows.
    pub fn failed(&self) -> Vec<&str> {
        self.named(Status::Fail)
    }

    /// The names of the rows.
    pub fn skipped(&self) -> Vec<&str> {
        self.named(Status::Skip)
    }

    fn counts(&self) -> [usize; 4] {
        [Status::Pass, Status::Fail, Status::Skip, Status::Info]
            .map(|status| self.named(status).len())
    }

    pub fn table(&self) -> String {
        let width = self
            .rows
            .iter()
            .map(|row| row.name.chars().count())
            .max()
            .unwrap_or(0);
        let line = |row: &Row| {
            let status = match row.status {
                Status::Pass => "pass",
                Status::Fail => "FAIL",
                Status::Info => "info",
                Status::Skip => "SKIP",
            };
            format!("{status}  {:width$}  {}\n", row.name, row.evidence)
        };
        let lines: String = self.rows.iter().map(line).collect();
        let [pass, fail, skip, info] = self.counts();
        format!("{lines}\n{pass} passed, {fail} failed, {skip} skipped, {info} for information\n")
    }

    pub fn json(&self) -> Value {
        let [pass, fail, skip, info] = self.counts();
        let counts = json!({ "pass": pass, "fail": fail, "skip": skip, "info": info });
        json!({ "version": JSON_VERSION, "rows": self.rows, "counts": counts })
    }
}
