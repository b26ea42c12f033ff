//! Turns the rounds into figures.

use playpen_bench_figures::Target;

use super::stacks::Stack;
use super::traffic::Sample;
use crate::statistics::median;

#[derive(Default)]
pub struct Report(Vec<(Stack, Sample)>);

impl Report {
    pub fn add(&mut self, stack: Stack, sample: Sample) {
        self.0.push((stack, sample));
    }

    fn median(&self, stack: Stack, figure: impl Fn(&Sample) -> f64) -> f64 {
        median(self.0.iter().filter(|(of, _)| *of == stack).map(|(_, sample)| figure(sample)).collect())
    }

    /// That of the slower direction.
    fn rate(&self, stack: Stack) -> f64 {
        self.median(stack, |sample| sample.rates[0]).min(self.median(stack, |sample| sample.rates[1]))
    }

    fn rtt(&self, stack: Stack) -> f64 {
        self.median(stack, |sample| sample.rtt_ms)
    }

    pub fn figures(&self) -> Vec<(String, f64, Option<Target>)> {
        let over = |stack| self.rate(Stack::Playpen) / self.rate(stack);
        let ratios = [
            ("over_stock_vxlan", over(Stack::StockVxlan), Target::AtLeast(9.5)),
            ("over_plain_wireguard", over(Stack::PlainWireguard), Target::AtLeast(1.75)),
            ("rtt_over_stock", self.rtt(Stack::Playpen) / self.rtt(Stack::StockVxlan), Target::AtMost(1.0)),
            (
                "watching_percent",
                self.median(Stack::Playpen, |sample| sample.watching_percent),
                Target::AtMost(3.0),
            ),
            ("over_unwatched", over(Stack::Unwatched), Target::AtLeast(0.97)),
        ];
        let ratios = ratios.map(|(name, value, target)| (name.to_owned(), value, Some(target)));
        let rates = Stack::ALL.map(|stack| (format!("{}_gbit_per_s", stack.name()), self.rate(stack), None));
        let rtts = Stack::ALL.map(|stack| (format!("{}_rtt_ms", stack.name()), self.rtt(stack), None));
        ratios.into_iter().chain(rates).chain(rtts).filter(|(_, value, _)| !value.is_nan()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_the_median_of_the_slower_direction() {
        let mut report = Report::default();
        for rates in [[9.0, 1.0], [8.0, 5.0], [2.0, 7.0]] {
            report.add(Stack::Playpen, Sample { rates, rtt_ms: 0.0, watching_percent: 0.0 });
            report.add(Stack::StockVxlan, Sample { rates: [0.5; 2], rtt_ms: 0.0, watching_percent: 0.0 });
        }
        assert_eq!([Stack::Playpen, Stack::StockVxlan].map(|stack| report.rate(stack)), [5.0, 0.5]);
    }
}
