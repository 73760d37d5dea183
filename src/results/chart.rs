//! Line charts as SVG.

use maud::{Html, html};

const WIDTH: f64 = 320.0;
const HEIGHT: f64 = 190.0;
/// Of the plotted area: its left, right, bottom and top.
const FRAME: [f64; 4] = [54.0, WIDTH - 14.0, HEIGHT - 24.0, 8.0];

pub(super) struct Line {
    /// One of the page's.
    pub class: &'static str,
    /// Those that are not finite are left out.
    pub points: Vec<[f64; 2]>,
}

pub(super) struct Chart {
    pub title: String,
    pub lines: Vec<Line>,
    /// For each axis.
    pub is_logarithmic: [bool; 2],
    /// Whether the vertical one starts at zero.
    pub is_grounded: bool,
}

struct Axis {
    low: f64,
    high: f64,
    is_logarithmic: bool,
    /// In the picture.
    ends: [f64; 2],
}

impl Axis {
    fn place(&self, value: f64) -> f64 {
        self.ends[0] + (value - self.low) / (self.high - self.low) * (self.ends[1] - self.ends[0])
    }

    /// Round values, each with its place and its text.
    fn ticks(&self) -> Vec<(f64, String)> {
        let least = (self.high - self.low) / 5.0;
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|digit| digit * power)
            .into_iter()
            .find(|&step| step >= least)
            .unwrap_or(10.0 * power);
        let step = if self.is_logarithmic && self.high - self.low >= 2.0 { step.max(1.0) } else { step };
        let tick = |value: f64| {
            let text = match self.is_logarithmic {
                true if value.fract() == 0.0 && value.abs() > 3.0 => format!("1e{value}"),
                true => format!(
                    "{:.*}",
                    (1.0 - value.floor() - f64::from(value.fract() == 0.0)).max(0.0) as usize,
                    10f64.powf(value)
                ),
                false if value.abs() >= 1e7 => format!("{value:.2e}"),
                false => format!("{:.*}", (-step.log10().floor()).clamp(0.0, 9.0) as usize, value + 0.0),
            };
            (self.place(value), text.replace('-', "−"))
        };
        let values = (0..6).map(|index| ((self.low / step).ceil() + f64::from(index)) * step);
        values.filter(|&value| value <= self.high).map(tick).collect()
    }
}

impl Chart {
    pub fn new(title: impl Into<String>, lines: Vec<Line>) -> Self {
        Self { title: title.into(), lines, is_logarithmic: [false; 2], is_grounded: true }
    }

    /// Nothing, if it has no points.
    pub fn draw(&self) -> Html {
        let points = |line: &Line| -> Vec<[f64; 2]> {
            let scaled = |point: &[f64; 2]| {
                [0, 1].map(|axis| if self.is_logarithmic[axis] { point[axis].log10() } else { point[axis] })
            };
            line.points.iter().map(scaled).filter(|point| point.iter().all(|x| x.is_finite())).collect()
        };
        let all = Vec::from_iter(self.lines.iter().flat_map(points));
        if all.is_empty() {
            return html! {};
        }
        let [x, y] = [0, 1].map(|axis| {
            let (low, high) = all.iter().fold((f64::MAX, f64::MIN), |(low, high), point| {
                (low.min(point[axis]), high.max(point[axis]))
            });
            let margin = if high > low { 0.04 * (high - low) * axis as f64 } else { 0.5 };
            let low = if axis == 1 && self.is_grounded { 0.0 } else { low - margin };
            Axis {
                low,
                high: high + margin,
                is_logarithmic: self.is_logarithmic[axis],
                ends: [FRAME[2 * axis], FRAME[2 * axis + 1]],
            }
        });
        let path = |line| {
            points(line).iter().fold(String::new(), |text, point| {
                text + &format!("{:.1},{:.1} ", x.place(point[0]), y.place(point[1]))
            })
        };
        let short = |place: f64| format!("{place:.1}");
        html! {
            figure {
                figcaption { (self.title) }
                svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(self.title) {
                    @for (place, text) in y.ticks() {
                        line.grid x1=(FRAME[0]) x2=(FRAME[1]) y1=(short(place)) y2=(short(place)) {}
                        text x=(FRAME[0] - 5.0) y=(short(place + 3.5)) text-anchor="end" { (text) }
                    }
                    @for (place, text) in x.ticks() {
                        line.grid y1=(FRAME[2]) y2=(FRAME[3]) x1=(short(place)) x2=(short(place)) {}
                        text x=(short(place)) y=(FRAME[2] + 15.0) text-anchor="middle" { (text) }
                    }
                    @for line in &self.lines { polyline class=(line.class) points=(path(line)) {} }
                }
            }
        }
    }
}
