//! The web page, in a browser.

use std::time::Duration;

use serde_json::json;
use tensor_ir::elaborate::{Module, NoFiles};
use tensor_ir::inspect::{Dump, Format, Measured, Stage};

use crate::browser::Browser;
use crate::{MODEL, compiled, render};

const ESCAPE: char = '\u{e00c}';
const DOWN: char = '\u{e015}';

fn open(browser: &Browser, file: &str, source: &str) {
    browser.open(&render(file, source, Stage::Kernels, Format::Html).unwrap());
}

fn lit_lines(browser: &Browser) -> Vec<String> {
    browser.texts("#source .lit .gutter")
}

fn choosing_lights_up_every_pane(browser: &Browser) {
    open(browser, "model.tensor", MODEL);
    assert_eq!(browser.texts("h1"), ["step"]);
    assert_eq!(browser.texts(".lit"), [""; 0]);

    browser.click("//*[@id='source']//div[contains(@class, 'linked')][contains(., 'let h =')]");
    assert_eq!(lit_lines(browser), ["7"]);
    let values = browser.texts("#graph .lit");
    assert_eq!(values.iter().filter(|row| row.contains("matmul(")).count(), 2, "{values:?}");
    assert!(!values.iter().any(|row| row.starts_with("loss")), "{values:?}");
    assert!(browser.texts("#launches .lit .operators")[0].starts_with("matmul"));
    assert!(browser.texts("#code .lit")[0].contains("tanh"));
    assert_ne!(browser.texts("#memory .buffer.lit").len(), 0);

    browser.press(DOWN);
    assert_eq!(lit_lines(browser), ["8"]);
    browser.press(ESCAPE);
    assert_eq!(browser.texts(".lit"), [""; 0]);

    browser.click("//*[@id='graph']//div[@class='listing'][not(@hidden)]/div[contains(., 'tanh(')]");
    assert_eq!(lit_lines(browser), ["7"]);
    assert_eq!(browser.texts("#graph .lit").len(), 1);
    assert_eq!(browser.texts("#launches .lit").len(), 1);

    browser.click("//*[@id='launches']//button[.='in order']");
    browser.click("(//article[contains(@class, 'update')])[last()]/h3");
    assert_eq!(lit_lines(browser).last().unwrap(), "10");
    browser.click("(//p[@class='boundary']/button[contains(., 'from 0')])[last()]");
    assert!(browser.texts("#launches .lit h3")[0].starts_with("0matmul"));

    browser.click("//*[@id='code']//button[.='loops']");
    assert!(browser.texts("#code .lit")[0].starts_with("kernel 0("));
}

fn repeated_layers_are_folded(browser: &Browser) {
    let source = "pub fn deep(x: f32[512, 512], layers: [f32[512, 512]; 24]) -> _ {
        let mut h = x;
        for weight in layers { h = h.linear(weight).tanh().softmax(0); }
        h
    }";
    open(browser, "deep.tensor", source);
    let matmuls = || browser.texts("#launches .operators").iter().filter(|card| card.contains("matmul")).count();
    assert!(matmuls() <= 3, "{} matmuls are shown", matmuls());
    browser.click("//*[@id='launches']//button[.='in order']");
    assert!(matmuls() <= 3, "{} matmuls are shown in order", matmuls());
    browser.click("//*[@id='launches']/div/div[not(@hidden)]//summary");
    assert_eq!(matmuls(), 24);
}

fn launches_lie_under_their_loops_by_cost(browser: &Browser) {
    let source = "pub fn run(x: f32[64, 64], w: f32[64, 64]) -> _ {
        let first = x.softmax(0);
        scan(first, 0..100, |h, _| (scan(h.cumsum(1), 0..3, |h, _| (h.matmul(w), ())).0, ())).0
    }";
    let (function, program) = compiled(&Module::from_text("run.tensor", source, &mut NoFiles));
    let page = |measured| Dump::new(&function, &program).measured(measured).render(Stage::Kernels, Format::Html);
    let first_launch = || browser.texts("#launches h3 .comment")[0].parse::<usize>().unwrap();
    browser.open(&page(Vec::new()).unwrap());
    let headings = browser.texts("#launches h4 :first-child");
    assert_eq!(headings, ["scan of 100 iterations, line 3", "scan of 3 iterations, line 3"]);
    assert!(browser.texts("#launches .loop .loop .operators").contains(&"matmul".to_string()));
    assert_eq!(program.launches[first_launch()].kind, "product");
    browser.click("//*[@id='launches']//button[.='in order']");
    assert_eq!(first_launch(), 0);

    let time = |launch| Duration::from_micros(if launch == 0 { 5000 } else { 1 });
    let measured = (0..program.launches.len()).map(|launch| Measured { time: time(launch), runs: 1.0 });
    browser.open(&page(measured.collect()).unwrap());
    assert_eq!(first_launch(), 0);
    assert!(browser.texts("#launches h3 .share")[0].starts_with("5.00 ms"));
}

fn markup_stays_text(browser: &Browser) {
    let markup = "</script><script>document.title = 'ran'</script><!--<script><img src=x>";
    open(browser, &format!("{markup}.tensor"), &format!("// {markup}\n{MODEL}"));
    assert_eq!(browser.texts("#source .row")[0], format!("1// {markup}"));
    assert_eq!(browser.texts("#source button"), [format!("{markup}.tensor")]);
    assert_eq!(browser.evaluate("[document.title, document.scripts.length]"), json!(["step · tensor dump", 2]));
}

#[test]
#[ignore = "needs Chromium and `chromedriver`"]
fn the_page_works_in_chromium() {
    let browser = Browser::start();
    choosing_lights_up_every_pane(&browser);
    repeated_layers_are_folded(&browser);
    launches_lie_under_their_loops_by_cost(&browser);
    markup_stays_text(&browser);
    assert_eq!(browser.console(), json!([]));
}
