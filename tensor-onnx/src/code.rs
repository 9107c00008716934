//! The statements of the generated function, before their values have names.

use std::collections::HashSet;

pub enum Piece {
    Text(String),
    /// By its id.
    Value(usize),
    /// The body of a closure.
    Block(Block),
}

/// `let pattern = expression;`
pub struct Statement {
    pub pattern: Vec<Piece>,
    pub expression: Vec<Piece>,
}

pub struct Block {
    pub statements: Vec<Statement>,
    pub result: Vec<Piece>,
}

/// Splits an expression at each `$ID`. No text from the file is ever part of one, so each `$` is the importer's.
pub fn pieces(expression: &str) -> Vec<Piece> {
    let mut parts = expression.split('$');
    let mut pieces = vec![Piece::Text(parts.next().unwrap_or_default().into())];
    for part in parts {
        let (id, rest) = part.split_at(part.bytes().take_while(u8::is_ascii_digit).count());
        pieces.extend([Piece::Value(id.parse().expect("a value's id follows each `$`")), Piece::Text(rest.into())]);
    }
    pieces
}

impl Block {
    /// Drops the statements that the result does not need, such as shape arithmetic and the steps of a recovered
    /// layer norm. Every value that is still read is added to `live`.
    pub fn prune(&mut self, live: &mut HashSet<usize>) {
        mark(&mut self.result, live);
        let mut kept = Vec::new();
        while let Some(mut statement) = self.statements.pop() {
            if statement.pattern.iter().any(|piece| matches!(piece, Piece::Value(id) if live.contains(id))) {
                mark(&mut statement.expression, live);
                kept.push(statement);
            }
        }
        self.statements.extend(kept.into_iter().rev());
    }
}

fn mark(pieces: &mut [Piece], live: &mut HashSet<usize>) {
    for piece in pieces {
        match piece {
            Piece::Text(_) => {}
            Piece::Value(id) => drop(live.insert(*id)),
            Piece::Block(block) => block.prune(live),
        }
    }
}
