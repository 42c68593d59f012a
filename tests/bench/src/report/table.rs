//! A Markdown table, padded so that it also reads in a terminal.

use std::fmt;

pub struct Table {
    /// The heading first.
    rows: Vec<Vec<String>>,
    /// How many of the first columns hold text. The rest are aligned to the right.
    labels: usize,
    notes: Vec<String>,
}

impl Table {
    pub fn new(labels: &[&str], figures: &[&str]) -> Self {
        let heading = labels.iter().chain(figures).map(|&name| name.to_owned());
        Self {
            rows: vec![heading.collect()],
            labels: labels.len(),
            notes: Vec::new(),
        }
    }

    pub fn row(&mut self, cells: impl Into<Vec<String>>) {
        self.rows.push(cells.into());
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: Vec<usize> = (0..self.rows[0].len())
            .map(|column| {
                self.rows
                    .iter()
                    .map(|row| row[column].chars().count())
                    .fold(3, usize::max)
            })
            .collect();
        for (number, row) in self.rows.iter().enumerate() {
            for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
                if column < self.labels {
                    write!(f, "| {cell:<width$} ")?;
                } else {
                    write!(f, "| {cell:>width$} ")?;
                }
            }
            writeln!(f, "|")?;
            if number == 0 {
                for (column, &width) in widths.iter().enumerate() {
                    let end = if column < self.labels { '-' } else { ':' };
                    write!(f, "| {end:->width$} ")?;
                }
                writeln!(f, "|")?;
            }
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "\n{note}"))
    }
}
