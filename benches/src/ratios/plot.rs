//! The cost of an ask against the number of unrelated ones pending, as an SVG picture.

/// A title, a unit with its size in nanoseconds, a criterion group, and its benchmarks.
type Panel = (&'static str, (&'static str, f64), &'static str, [&'static str; 5]);

const PANELS: [Panel; 2] = [
    (
        "Broker CPU for an ask and its reply",
        ("µs", 1e3),
        "broker",
        ["0", "100", "1000", "10000", "100000"],
    ),
    (
        "Ledger: admit and end one ask",
        ("ns", 1.0),
        "ledger",
        ["10", "100", "1000", "10000", "100000"],
    ),
];

/// `None` if a figure is missing.
pub fn svg(figure: impl Fn(&str) -> Option<f64>) -> Option<String> {
    let mut out = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 800 260' font-family='sans-serif' \
         font-size='13' text-anchor='middle'>\n<rect width='800' height='260' fill='white'/>\n",
    );
    for (left, (title, (unit, nanos), group, counts)) in [0.0, 400.0].into_iter().zip(PANELS) {
        let costs = counts.iter().map(|count| Some(figure(&format!("{group}/{count}"))? / nanos));
        let costs: Vec<f64> = costs.collect::<Option<_>>()?;
        let (top, middle) = (costs.iter().copied().fold(0.0, f64::max), left + 200.0);
        out += &format!("<text x='{middle}' y='24' font-weight='bold'>{title}</text>\n");
        out += &format!("<text x='{middle}' y='248'>unrelated asks pending</text>\n");
        out += &format!("<path d='M{} 205h350' stroke='gray'/>\n", left + 25.0);
        for (step, (count, cost)) in counts.iter().zip(costs).enumerate() {
            let (x, height) = (left + 60.0 + 70.0 * step as f64, (140.0 * cost / top).round());
            let y = 205.0 - height;
            out += &format!(
                "<rect x='{}' y='{y}' width='44' height='{height}' fill='steelblue'/>\n",
                x - 22.0
            );
            out += &format!("<text x='{x}' y='{}'>{cost:.0} {unit}</text>\n", y - 6.0);
            out += &format!("<text x='{x}' y='223'>{count}</text>\n");
        }
    }
    Some(out + "</svg>\n")
}
