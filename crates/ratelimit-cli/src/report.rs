//! A command's result, which is built once and printed as text or as JSON.

use serde::Serialize;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::{
    failure::Exit,
    text::{grouped, printable},
};

/// A longer cell pushes its own row out of line, and not the whole column.
const WIDEST_COLUMN: usize = 60;

/// All its text is made [printable], so a command need not escape what users wrote.
#[derive(Default, Serialize)]
#[serde(transparent)]
pub(crate) struct Report {
    json: Value,
    #[serde(skip)]
    text: String,
    #[serde(skip)]
    pub(crate) exit: Exit,
}

impl Report {
    /// Starts with the fields of this JSON object.
    pub(crate) fn new(json: Value) -> Self {
        Self {
            json,
            ..Self::default()
        }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn set(&mut self, key: &str, value: impl Serialize) {
        self.json[key] = json!(value);
    }

    pub(crate) fn line(&mut self, line: impl AsRef<str>) {
        self.text += &printable(line.as_ref().trim_end_matches(' '));
        self.text.push('\n');
    }

    /// A line that is set apart from what came before.
    pub(crate) fn paragraph(&mut self, line: impl AsRef<str>) {
        if !self.text.is_empty() {
            self.line("");
        }
        self.line(line);
    }

    /// Makes this line the whole text.
    pub(crate) fn only(&mut self, line: impl AsRef<str>) {
        self.text.clear();
        self.line(line);
    }

    /// With no items there is no heading.
    pub(crate) fn list(&mut self, heading: &str, items: impl IntoIterator<Item = String>) {
        for (index, item) in items.into_iter().enumerate() {
            if index == 0 {
                self.paragraph(heading);
            }
            self.line(format!("  {item}"));
        }
    }

    /// It has the columns of the first row, without those that are empty in every row.
    pub(crate) fn table(&mut self, rows: &[Row]) {
        let Some(first) = rows.first() else {
            return;
        };
        let mut lines = vec![String::new(); 1 + rows.len()];
        for Cell { heading, .. } in &first.cells {
            let cells = || rows.iter().map(|row| row.cell(heading));
            if cells().flatten().all(|cell| cell.text.is_empty()) {
                continue;
            }
            let is_number = cells().flatten().any(|cell| cell.is_number);
            let texts = cells().map(|cell| cell.map_or("", |cell| &cell.text));
            let texts: Vec<_> = [&**heading].into_iter().chain(texts).collect();
            let widest = texts.iter().map(|text| text.width()).max();
            let width = widest.unwrap_or(0).min(WIDEST_COLUMN);
            for (line, text) in lines.iter_mut().zip(texts) {
                let gap = " ".repeat(width.saturating_sub(text.width()));
                line.extend(match is_number {
                    true => [&gap, text, "  "],
                    false => [text, &gap, "  "],
                });
            }
        }
        self.paragraph(&lines[0]);
        lines[1..].iter().for_each(|line| self.line(line));
    }

    /// A table in the text, and a list under `key` in JSON.
    pub(crate) fn rows(&mut self, key: &str, rows: impl IntoIterator<Item = Row>) {
        let rows = Vec::from_iter(rows);
        self.table(&rows);
        self.set(key, rows);
    }
}

/// A row of a table, which is an object in JSON.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub(crate) struct Row {
    json: Value,
    #[serde(skip)]
    cells: Vec<Cell>,
}

#[derive(Clone)]
struct Cell {
    heading: String,
    text: String,
    is_number: bool,
}

impl Row {
    /// A value that has both a column and a key.
    pub(crate) fn field(self, heading: &str, key: &str, value: impl Serialize) -> Self {
        let value = json!(value);
        let row = match value.as_u64() {
            Some(number) => self.number(heading, grouped(number)),
            None => {
                let items = value.as_array().into_iter().flatten().chain([&value]);
                let words: Vec<_> = items.filter_map(Value::as_str).collect();
                self.text(heading, words.join(", "))
            }
        };
        row.json(key, value)
    }

    /// A value that only JSON has.
    pub(crate) fn json(mut self, key: &str, value: impl Serialize) -> Self {
        self.json[key] = json!(value);
        self
    }

    /// A value that only the table has.
    pub(crate) fn text(self, heading: &str, text: impl AsRef<str>) -> Self {
        self.with_cell(heading, text.as_ref(), false)
    }

    /// The same, aligned to the right.
    pub(crate) fn number(self, heading: &str, text: impl AsRef<str>) -> Self {
        self.with_cell(heading, text.as_ref(), true)
    }

    fn with_cell(mut self, heading: &str, text: &str, is_number: bool) -> Self {
        self.cells.push(Cell {
            heading: heading.into(),
            text: printable(text),
            is_number,
        });
        self
    }

    fn cell(&self, heading: &str) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.heading == heading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_letters_keep_columns_in_line() {
        let mut report = Report::default();
        report.table(&[Row::default().text("WHO", "東京").number("N", "10")]);
        assert_eq!(report.text, "WHO    N\n東京  10\n");
    }
}
