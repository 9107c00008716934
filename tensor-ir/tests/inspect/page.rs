//! The web page, in a browser.

use serde_json::json;
use tensor_ir::inspect::{Format, Stage};

use crate::browser::Browser;
use crate::{MODEL, render};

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

    browser.click("(//article[contains(@class, 'update')])[last()]/h3");
    assert_eq!(lit_lines(browser).last().unwrap(), "10");
    browser.click("(//p[@class='boundary']/button[contains(., 'from 0')])[1]");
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
    browser.click("//*[@id='launches']//summary");
    assert_eq!(matmuls(), 24);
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
    markup_stays_text(&browser);
    assert_eq!(browser.console(), json!([]));
}
