//! A line that ends in `//~ A; B` must be reported, with A and B in a message; one in `//?` may be; no other.

use tensor_dsl::Module;

#[test]
fn each_mistake_is_reported_at_its_line() {
    let files: Vec<_> = std::fs::read_dir(crate::cases().join("refused")).unwrap().map(|f| f.unwrap().path()).collect();
    assert_eq!(files.len(), 14);
    for file in files {
        let (name, marked) = (file.display(), std::fs::read_to_string(&file).unwrap());
        let source: Vec<_> = marked.lines().map(|line| line.split(" //").next().unwrap()).collect();
        let refusal = Module::parse(&source.join("\n")).and_then(|module| module.check());
        let report = refusal.expect_err(&format!("{name} is accepted")).to_string().to_lowercase();
        let messages = report.lines().filter(|line| !line.contains(" | ")).collect::<Vec<_>>().join("\n");
        for (number, line) in (1..).zip(marked.lines()).filter(|(_, line)| !line.contains("//?")) {
            let wanted = line.split_once("//~ ").map(|(_, words)| words.to_lowercase());
            assert_eq!(
                messages.contains(&format!("<source>:{number}:")),
                wanted.is_some(),
                "{name}:{number}\n{report}"
            );
            for words in wanted.iter().flat_map(|wanted| wanted.split("; ")) {
                assert!(messages.contains(words), "{name}: no `{words}` in\n{report}");
            }
        }
    }
}
