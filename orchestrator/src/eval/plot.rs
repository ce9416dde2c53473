//! An SVG plot of each variant's scores against its cost, with their intervals.

use std::fmt::Write;

use orch_base::text::plural;

use super::results::{Results, Summary, dollars};
use super::statistics::{Estimate, Proportion};
use crate::terminal::headline;

/// Okabe and Ito's colours, which stay apart in every common kind of colour blindness.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000"];
const PANEL_WIDTH: f64 = 300.0;
const PANEL_HEIGHT: f64 = 220.0;
const MARGIN: f64 = 60.0;
const LINE_HEIGHT: f64 = 20.0;

type Measure = fn(&Summary) -> Option<Proportion>;

const MEASURES: [(&str, Measure); 3] =
    [("Precision", |it| it.precision), ("Recall", |it| it.recall), ("Passed", |it| it.pass_rate)];

pub(crate) fn svg(results: &Results) -> String {
    let variants = &results.variants;
    let is_measured =
        |(_, measure): &&(_, Measure)| variants.iter().any(|it| measure(it).is_some());
    let panels: Vec<_> = MEASURES.iter().filter(is_measured).collect();
    let width = MARGIN + panels.len().max(1) as f64 * (PANEL_WIDTH + MARGIN);
    let legend_top = PANEL_HEIGHT + 2.0 * MARGIN;
    let height = legend_top + (variants.len() + 1) as f64 * LINE_HEIGHT;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12" fill="#333">
<rect width="100%" height="100%" fill="#fff"/>
"##
    );
    for (index, (title, measure)) in panels.into_iter().enumerate() {
        let left = MARGIN + index as f64 * (PANEL_WIDTH + MARGIN);
        let _ = writeln!(
            svg,
            r#"<g transform="translate({left} {MARGIN})">{}</g>"#,
            panel(title, *measure, variants)
        );
    }
    let mut top = legend_top;
    for (variant, colour) in variants.iter().zip(COLOURS.iter().cycle()) {
        let name = headline(&variant.name, 40)
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        let _ = writeln!(svg, r#"<text x="{MARGIN}" y="{top}" fill="{colour}">● {name}</text>"#);
        top += LINE_HEIGHT;
    }
    let (cases, label) = (
        plural(results.cases, "case"),
        if results.scripted { " The replies are scripted." } else { "" },
    );
    svg + &format!(
        "<text x=\"{MARGIN}\" y=\"{top}\">On {cases}. Lines are 95% intervals.{label}</text>\n</svg>\n"
    )
}

fn panel(title: &str, measure: Measure, variants: &[Summary]) -> String {
    let bounds = |it: Estimate| it.interval.unwrap_or([it.value; 2]);
    let dearest =
        variants.iter().filter_map(|it| Some(bounds(it.cost_usd?)[1])).fold(0.001, f64::max);
    let step = round_step(dearest / 4.0);
    let (x, y) =
        (|cost: f64| cost / (4.0 * step) * PANEL_WIDTH, |share: f64| (1.0 - share) * PANEL_HEIGHT);
    let (middle, below) = (PANEL_WIDTH / 2.0, PANEL_HEIGHT + 18.0);
    let mut svg = format!(
        r#"<text y="-16" font-size="14" font-weight="bold">{title}</text><text x="{middle}" y="{}" text-anchor="middle">Cost of a case</text>"#,
        below + 18.0
    );
    for tick in (0..=4).map(f64::from) {
        let (across, up, percent, cost) =
            (x(tick * step), y(tick / 4.0), tick * 25.0, dollars(tick * step));
        let _ = write!(
            svg,
            r##"<path d="M0 {up}H{PANEL_WIDTH}M{across:.1} 0V{PANEL_HEIGHT}" stroke="#e4e4e4"/><text x="-8" y="{up}" dy="4" text-anchor="end">{percent}%</text><text x="{across:.1}" y="{below}" text-anchor="middle">{cost}</text>"##
        );
    }
    for (variant, colour) in variants.iter().zip(COLOURS.iter().cycle()) {
        let Some((cost, score)) = variant.cost_usd.zip(measure(variant)) else { continue };
        let (across, up) = (x(cost.value), y(score.estimate.value));
        let ([left, right], [bottom, top]) = (bounds(cost).map(x), bounds(score.estimate).map(y));
        let _ = write!(
            svg,
            r#"<path d="M{left:.1} {up:.1}H{right:.1}M{across:.1} {bottom:.1}V{top:.1}" stroke="{colour}" stroke-width="1.5"/><circle cx="{across:.1}" cy="{up:.1}" r="5" fill="{colour}"/>"#
        );
    }
    svg
}

/// The smallest of 1, 2 and 5 times a power of ten that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|it| *it >= least).unwrap_or(10.0 * power)
}
