//! Seeded damage to the accepted programs, and random calls of the library: each is refused or sound, and nothing panics.
//! `MUTATIONS=100000` runs longer.

use tensor_ir::elaborate::{DeclarationKind, chapters};

use crate::{call_at, cases, module};

const WORDS: &str = "0 1 -1 2 3 64 9223372036854775807 -9223372036854775807 1099511627776 0.5 NAN true None x N B _ () [] [0] \
    [1,1] (x,x) .. 0..0 f16 i64 u8 bool usize mut & &mut * + / % == << self Self Tensor \"\" |a|a return break x[0] x[..0] (x>0.0)";

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

fn rounds() -> usize {
    std::env::var("MUTATIONS").map_or(500, |rounds| rounds.parse().unwrap())
}

/// Runs of letters and digits, and each other character alone.
fn pieces(text: &str) -> Vec<String> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let characters: Vec<char> = text.chars().collect();
    characters.chunk_by(|&a, &b| in_word(a) && in_word(b)).map(|piece| piece.iter().collect()).collect()
}

#[test]
fn damaged_programs_are_refused_or_sound() {
    let rounds = rounds();
    let chapters = chapters();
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

impl Random {
    fn pick<'a>(&mut self, choices: &'a str) -> &'a str {
        let choices: Vec<&str> = choices.split(' ').collect();
        choices[self.below(choices.len())]
    }

    /// An argument of a type as the library writes it.
    fn argument(&mut self, ty: &str) -> &'static str {
        self.pick(match ty.strip_prefix("Option<").map_or(ty, |inner| &inner[..inner.len() - 1]) {
            "isize" | "usize" => "0 1 1 2 2 3 -1 -2 N N-1 n 9223372036854775807 -9223372036854775807 1099511627776",
            "Position" => "0 1 2 -1 N N-1 n 9223372036854775807 i[0] i[1] j[1,0] a",
            "Axes" | "Pair" => "0 1 1 2 -1 N [] [0] [1,0] [1,2] [2,1] [2,3]",
            "[isize]" | "[usize]" => "[] [-1] [0] [N] [2,N] [-1,2] [1,0] [2,0,1] [N,-1,1] [3,2,N] [N-2,n]",
            "f32" => "0.0 0.5 1 2.0 NAN a",
            "bool" => "true false",
            "bool[..]" => "true (b>0) (c>0)",
            "&str" => r#""none" "sum" "mean" "ij,j" "...i->i..." "ii" "i,...i->" "->""#,
            "&mut Rng" => "rng",
            "[Tensor]" => "[] [a] [b,b] [c,1] [c,c,c] [h,c] [i,b] [z,c]",
            "impl Fn(Tensor) -> Tree" | "impl Fn(Tree) -> Tree" => "|y|y |y|c |y|y.sum() |y|1 |y|()",
            "impl Fn() -> Tree" => "||a ||c ||c.sin() ||c[1,i[1]] ||(h,z) ||2 ||()",
            // A loop with no `max` must not be given a test that holds for ever.
            "impl Fn(Tree) -> bool" => "|y|false |y|a>1.0 |y|c",
            "impl Fn(Tree, Tree) -> (Tree, Tree)" => "|y,x|(y,x) |y,x|(y+x,y) |y,x|(x,1)",
            _ => "a b b c c c d e e e w w h i i j u (c>1) z 2 0.5 N true (b,c)",
        })
    }
}

#[test]
fn random_calls_of_the_library_are_refused_or_sound() {
    let signature = "a: f32, b: f32[N], c: f32[2, N], d: f32[2, 1, 3], e: f32[N, 2, N + 1, 3], w: f32[2, 2, 1, 2], \
        h: f16[2, N], i: i64[2], j: i32[2, 1], u: u8[N], z: f32[0, N], n: usize, rng: &mut Rng";
    let items = chapters().into_iter().flat_map(|chapter| chapter.items);
    let functions: Vec<_> = items.filter(|item| item.kind == DeclarationKind::Function).collect();
    let (mut random, mut sound, mut failures) = (Random(2), 0, Vec::new());
    for _ in 0..2 * rounds() {
        let function = &functions[random.below(functions.len())];
        let mut arguments = Vec::new();
        for parameter in &function.parameters {
            if parameter.variadic {
                arguments.extend((0..random.below(3)).map(|_| random.argument("Tensor").to_string()));
            } else if parameter.default.is_none() {
                arguments.push(random.argument(parameter.ty).to_string());
            } else if random.below(3) == 0 {
                arguments.push(format!("{} = {}", parameter.name, random.argument(parameter.ty)));
            }
        }
        let result = random.pick("y (y,vjp(y,(a,b,c,d,e,w,h,z),y))");
        let body = format!("let y = {}({}); {result}", function.name, arguments.join(", "));
        let outcome = std::panic::catch_unwind(|| {
            let entry = module(&format!("pub fn f({signature}) -> _ {{ {body} }}")).function("f");
            let Ok(function) = entry.unwrap().unwrap().function else { return Ok(0) };
            tensor_ir::verify(&function)?;
            // The evaluator panics on any read outside a tensor, so the requirements must rule each out.
            if function.graph.ids().all(|id| function.graph[id].count().estimate() < 1 << 20) {
                (0..3).for_each(|size| drop(call_at(&function, size)));
            }
            Ok(1)
        });
        match outcome.unwrap_or_else(|_| Err("a panic".to_string())) {
            Ok(verified) => sound += verified,
            Err(reason) => failures.push(format!("{body}: {reason}")),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(sound > rounds() / 2, "only {sound} calls were accepted");
}
