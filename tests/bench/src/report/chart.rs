//! The run as an SVG bar chart: a panel for each of the main scenarios.

use std::fmt::{self, Write};

use anyhow::{Result, ensure};

use super::{conditions, figure};
use crate::{
    contender::Kind,
    options::Options,
    race::{Race, Standing},
};

/// The scenarios that are drawn, and whether limiters that count in each process are left out.
/// Where every check has to reach Redis, their bars would flatten all the others.
const PANELS: [(&str, bool); 6] = [
    ("many-uids", true),
    ("hot-uid", true),
    ("flood", false),
    ("http", false),
    ("http-zipf", false),
    ("http-round-trip", false),
];

const KINDS: [Kind; 5] = [
    Kind::Ours,
    Kind::ExactPeer,
    Kind::Baseline,
    Kind::LocalPeer,
    Kind::NoLimiter,
];

const MARGIN: usize = 24;
const HEADER_HEIGHT: usize = 108;
const ROW_HEIGHT: usize = 21;
const LABEL_WIDTH: usize = 240;
const BAR_WIDTH: usize = 190;
const PANEL_WIDTH: usize = LABEL_WIDTH + BAR_WIDTH + 60;
const WIDTH: usize = 2 * (MARGIN + PANEL_WIDTH);

struct Panel<'a> {
    title: String,
    bars: Vec<&'a Standing>,
}

pub fn chart(races: &[Race], options: &Options) -> Result<String> {
    let panels: Vec<Panel> = PANELS
        .iter()
        .filter_map(|&(name, exact_only)| {
            let race = races.iter().find(|race| race.scenario.name == name)?;
            Some(Panel::new(race, exact_only))
        })
        .collect();
    ensure!(
        !panels.is_empty(),
        "nothing to draw: run one of {}",
        PANELS.map(|(name, _)| name).join(", ")
    );

    let mut body = String::new();
    header(&mut body, &conditions(options)?)?;
    let mut height = HEADER_HEIGHT;
    for pair in panels.chunks(2) {
        for (column, panel) in pair.iter().enumerate() {
            panel.draw(&mut body, MARGIN + column * PANEL_WIDTH, height)?;
        }
        let rows = pair
            .iter()
            .map(|panel| panel.bars.len())
            .fold(0, usize::max);
        height += (rows + 2) * ROW_HEIGHT;
    }
    Ok(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Decisions a second, beside other rate limiters</title>
<rect width="100%" height="100%" fill="#ffffff"/>
{body}</svg>
"##
    ))
}

fn header(svg: &mut String, conditions: &str) -> fmt::Result {
    let conditions = conditions.replace('&', "&amp;").replace('<', "&lt;");
    writeln!(
        svg,
        r#"<text x="{MARGIN}" y="34" font-size="19" font-weight="bold">Decisions a second</text>"#
    )?;
    writeln!(
        svg,
        r##"<text x="{MARGIN}" y="55" fill="#59636e">{conditions} Each panel has its own scale.</text>"##
    )?;
    let mut x = MARGIN;
    for kind in KINDS {
        let (colour, meaning) = style(kind);
        writeln!(
            svg,
            r#"<rect x="{x}" y="69" width="12" height="12" fill="{colour}"/>"#
        )?;
        writeln!(svg, r#"<text x="{}" y="79">{meaning}</text>"#, x + 17)?;
        x += 45 + meaning.len() * 6;
    }
    Ok(())
}

impl<'a> Panel<'a> {
    fn new(race: &'a Race, exact_only: bool) -> Self {
        let bars = race
            .standings
            .iter()
            .filter(|standing| !exact_only || standing.contender.kind() != Kind::LocalPeer);
        let suffix = if exact_only { ", exact limiters" } else { "" };
        Self {
            title: format!("{}{suffix}", race.scenario.title),
            bars: bars.collect(),
        }
    }

    fn draw(&self, svg: &mut String, left: usize, top: usize) -> fmt::Result {
        writeln!(
            svg,
            r#"<text x="{left}" y="{}" font-size="14" font-weight="bold">{}</text>"#,
            top + 12,
            self.title
        )?;
        let fastest = self.bars.iter().map(|bar| bar.rate()).fold(0.0, f64::max);
        let axis = left + LABEL_WIDTH;
        for (row, bar) in self.bars.iter().enumerate() {
            let y = top + (row + 1) * ROW_HEIGHT;
            let text_y = y + 12;
            let length = (bar.rate() / fastest * BAR_WIDTH as f64).max(1.0);
            let (colour, _) = style(bar.contender.kind());
            writeln!(
                svg,
                r#"<text x="{}" y="{text_y}" text-anchor="end">{}</text>"#,
                axis - 8,
                bar.contender
            )?;
            writeln!(
                svg,
                r#"<rect x="{axis}" y="{y}" width="{length:.1}" height="15" fill="{colour}"/>"#
            )?;
            writeln!(
                svg,
                r#"<text x="{:.1}" y="{text_y}">{}</text>"#,
                axis as f64 + length + 6.0,
                short(bar.rate())
            )?;
        }
        Ok(())
    }
}

fn style(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Ours => ("#0969da", "this project"),
        Kind::ExactPeer => ("#e08a1e", "exact peer"),
        Kind::Baseline => ("#57606a", "one script call per check"),
        Kind::LocalPeer => ("#c9a7e8", "peer that counts in each process"),
        Kind::NoLimiter => ("#c8d1da", "no limiter"),
    }
}

fn short(rate: f64) -> String {
    if rate < 1e6 {
        format!("{}k", figure(rate / 1e3))
    } else {
        format!("{}M", figure(rate / 1e6))
    }
}
