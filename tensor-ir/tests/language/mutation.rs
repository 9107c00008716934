//! Seeded damage to the accepted programs: whatever comes of it is refused or verifies, and nothing panics.
//! `MUTATIONS=100000` runs longer.

use crate::{cases, module};

const WORDS: &str = "0 1 -1 2 3 64 9223372036854775807 -9223372036854775807 1099511627776 0.5 NAN true None x N B _ () [] [0] \
    [1,1] (x,x) .. 0..0 f16 i64 u8 bool usize mut & &mut * + / % == << self Self Tensor \"\" |a|a return break x[0] x[..0] (x>0.0)";

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

/// Runs of letters and digits, and each other character alone.
fn pieces(text: &str) -> Vec<String> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let characters: Vec<char> = text.chars().collect();
    characters.chunk_by(|&a, &b| in_word(a) && in_word(b)).map(|piece| piece.iter().collect()).collect()
}

#[test]
fn damaged_programs_are_refused_or_sound() {
    let rounds = std::env::var("MUTATIONS").map_or(500, |rounds| rounds.parse().unwrap());
    let chapters = tensor_ir::elaborate::chapters();
    let operators: Vec<&str> = chapters.iter().flat_map(|chapter| &chapter.items).map(|item| item.name).collect();
    let words: Vec<&str> = WORDS.split_whitespace().collect();
    // Each program is one `pub fn` and the private items of its file.
    let mut programs = Vec::new();
    for (_, text) in cases("accepted") {
        let (public, private): (Vec<&str>, Vec<&str>) = text.split("\n\n").partition(|item| item.starts_with("pub fn"));
        programs.extend(public.iter().map(|function| (pieces(function), pieces(&private.join("\n")))));
    }
    let (mut random, mut sound, mut failures) = (Random(1), 0, Vec::new());
    for _ in 0..rounds {
        let (mut public, mut private) = programs[random.below(programs.len())].clone();
        for _ in 0..1 + random.below(2) {
            let target = if random.below(5) == 0 { &mut private } else { &mut public };
            let (at, other) = (random.below(target.len()), random.below(target.len()));
            let at = (at..target.len())
                .find(|&at| random.below(9) == 0 || target[at].starts_with(char::is_alphanumeric))
                .unwrap_or(at);
            target[at] = match random.below(6) {
                _ if operators.contains(&&*target[at]) => operators[random.below(operators.len())].into(),
                0 => target[other].clone(),
                _ => words[random.below(words.len())].into(),
            };
        }
        let text = public.concat() + "\n" + &private.concat();
        let outcome = std::panic::catch_unwind(|| {
            let module = module(&text);
            let interface = module.interface();
            crate::rendered(&module, &interface);
            let functions = interface.functions.iter().filter_map(|entry| entry.function.as_ref().ok());
            functions.map(|function| tensor_ir::verify(function).map(|()| 1)).sum::<Result<usize, String>>()
        });
        match outcome.unwrap_or_else(|_| Err("a panic".into())) {
            Ok(verified) => sound += verified,
            Err(reason) => failures.push(format!("{reason}, in\n{}", public.concat())),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    assert!(sound > rounds / 20, "only {sound} damaged programs got as far as a graph");
}
