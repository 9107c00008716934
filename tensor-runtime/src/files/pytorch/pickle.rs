//! Reads a Python pickle as plain data. A call is recorded, never made, and only the names in `names.rs` may appear.
//!
//! A pickle is a program for a stack machine, which Python's `pickletools` documents. Objects lie in one list and refer to
//! each other by position, so one that is used many times is never copied.

use std::collections::HashMap;
use std::io::{BufRead, Read, Take};
use std::string::String;
use std::vec::Vec;

use super::names::Name;
use crate::error::{Error, Result, error};
use crate::files::archive::MAX_HEADER_BYTES;
use crate::files::io;

/// Bounds the memory, since an instruction makes at most one object. A tensor takes about 35.
const MAX_INSTRUCTIONS: usize = 4_000_000;
/// The longest module or attribute name that is read, and so quoted in a message.
const MAX_NAME_BYTES: u64 = 200;

/// A position in [`Pickle::objects`].
pub(super) type Id = usize;

pub(super) enum Object {
    /// `None`.
    Nothing,
    /// Also a `bool`.
    Integer(i64),
    Text(String),
    /// A tuple, a list or a set.
    Sequence(Vec<Id>),
    /// Keys and values, alternating.
    Dict(Vec<Id>),
    Name(Name),
    /// What would be called, and the tuple of its arguments.
    Call(Name, Id),
    /// A reference to data outside the pickle, and the object that describes it.
    External(Id),
    /// A value that cannot matter to a tensor, such as a float or bytes.
    Other,
}

pub(super) struct Pickle {
    pub(super) objects: Vec<Object>,
    pub(super) root: Id,
    pub(super) bytes: u64,
}

/// Reads one pickle of protocol 2 to 5, and stops at its end.
pub(super) fn read(input: &mut dyn BufRead) -> Result<Pickle> {
    let (objects, stack, marks, memo) = Default::default();
    let mut machine = Machine { input: input.take(MAX_HEADER_BYTES), objects, stack, marks, memo, work: 0 };
    loop {
        machine.spend(1)?;
        match machine.number(1)? as u8 {
            b'.' => break,
            instruction => machine.execute(instruction)?,
        }
    }
    let root = machine.pop()?;
    Ok(Pickle { objects: machine.objects, root, bytes: MAX_HEADER_BYTES - machine.input.limit() })
}

fn damaged(why: &str) -> Error {
    error!(Format, "its pickle is damaged: {why}")
}

struct Machine<'a> {
    input: Take<&'a mut dyn BufRead>,
    objects: Vec<Object>,
    stack: Vec<Id>,
    /// The stack's height at each mark that is open.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
    work: usize,
}

impl Machine<'_> {
    /// The comments give the names that `pickletools` has for the instructions.
    fn execute(&mut self, instruction: u8) -> Result<()> {
        // The bytes of the number that follows the instruction, which is a value, a length or a place in the memo.
        let width = match instruction {
            0x80 | b'K' | b'U' | 0x8c | b'C' | 0x8a | b'q' | b'h' => 1,
            b'M' => 2,
            b'J' | b'T' | b'X' | b'B' | 0x8b | b'r' | b'j' => 4,
            0x95 | b'G' | 0x8d | 0x8e | 0x96 => 8,
            _ => 0,
        };
        let number = self.number(width)?;
        let object = match instruction {
            b'N' => Object::Nothing,                                       // NONE
            0x88 | 0x89 => Object::Integer((instruction == 0x88).into()),  // NEWTRUE, NEWFALSE
            b'K' | b'M' | b'J' => Object::Integer((number as i32).into()), // BININT1, BININT2, BININT
            0x8a | 0x8b => long(&self.bytes(number)?),                     // LONG1, LONG4
            b'G' => Object::Other,                                         // BINFLOAT
            // BINSTRING and BINUNICODE, with each width of length.
            b'U' | b'T' | 0x8c | b'X' | 0x8d => Object::Text(String::from_utf8_lossy(&self.bytes(number)?).into()),
            // BINBYTES with each width, and BYTEARRAY8.
            b'C' | b'B' | 0x8e | 0x96 => self.bytes(number).map(|_| Object::Other)?,
            b')' | b']' | 0x8f => Object::Sequence(Vec::new()), // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET
            0x85..=0x87 => Object::Sequence(self.pop_last(usize::from(instruction - 0x84))?), // TUPLE1 to TUPLE3
            b't' | b'l' | 0x91 => Object::Sequence(self.pop_marked()?), // TUPLE, LIST, FROZENSET
            b'}' => Object::Dict(Vec::new()),                   // EMPTY_DICT
            b'c' => Object::Name(Name::find(&self.line()?, &self.line()?)?), // GLOBAL
            0x93 => self.name_from_stack()?,                    // STACK_GLOBAL
            b'R' | 0x81 => self.call()?,                        // REDUCE, NEWOBJ
            b'Q' => Object::External(self.pop()?),              // BINPERSID
            _ => return self.rearrange(instruction, number),
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Ok(())
    }

    /// The instructions that make no object.
    fn rearrange(&mut self, instruction: u8, number: u64) -> Result<()> {
        match instruction {
            0x80 if number > 5 => {
                return Err(error!(Format, "it has pickle protocol {number}, and this release reads 2 to 5"));
            }
            0x80 | 0x95 => {}                          // PROTO, FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            // POP; and BUILD, whose attributes are no part of a tensor's value or of a dictionary's items.
            b'0' | b'b' => _ = self.pop()?,
            b'1' => _ = self.pop_marked()?,                                    // POP_MARK
            b'q' | b'r' => _ = self.memo.insert(number, self.top()?),          // BINPUT, LONG_BINPUT
            0x94 => _ = self.memo.insert(self.memo.len() as u64, self.top()?), // MEMOIZE
            // BINGET, LONG_BINGET
            b'h' | b'j' => self.stack.push(*self.memo.get(&number).ok_or_else(|| damaged("it refers to no object"))?),
            b'a' => self.pop_last(1).and_then(|items| self.extend(items, false))?, // APPEND
            b'e' | 0x90 => self.pop_marked().and_then(|items| self.extend(items, false))?, // APPENDS, ADDITEMS
            b's' => self.pop_last(2).and_then(|items| self.extend(items, true))?,  // SETITEM
            b'u' => self.pop_marked().and_then(|items| self.extend(items, true))?, // SETITEMS
            _ => {
                return Err(error!(
                    Format,
                    "its pickle has the instruction {instruction:#04x}, which no state dict needs"
                ));
            }
        }
        Ok(())
    }

    fn spend(&mut self, instructions: usize) -> Result<()> {
        self.work += instructions;
        if self.work > MAX_INSTRUCTIONS {
            return Err(error!(Format, "its pickle has more than {MAX_INSTRUCTIONS} instructions, which is the limit"));
        }
        Ok(())
    }

    fn ended(&self) -> Error {
        match self.input.limit() {
            0 => error!(Format, "its pickle has more than {MAX_HEADER_BYTES} bytes, which is the limit"),
            _ => error!(Format, "it is truncated: its pickle has no end"),
        }
    }

    /// Memory is taken as the bytes arrive, whatever `count` claims.
    fn bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.input.by_ref().take(count).read_to_end(&mut bytes).map_err(io)?;
        if bytes.len() as u64 == count { Ok(bytes) } else { Err(self.ended()) }
    }

    fn number(&mut self, width: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        match self.input.read_exact(&mut bytes[..width]) {
            Ok(()) => Ok(u64::from_le_bytes(bytes)),
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(self.ended()),
            Err(error) => Err(io(error)),
        }
    }

    fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        self.input.by_ref().take(MAX_NAME_BYTES).read_until(b'\n', &mut line).map_err(io)?;
        match line.strip_suffix(b"\n") {
            Some(name) => Ok(String::from_utf8_lossy(name).into()),
            None if line.len() as u64 == MAX_NAME_BYTES => Err(damaged("a name has no end")),
            None => Err(self.ended()),
        }
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(|| damaged("an instruction lacks its operand"))
    }

    fn pop(&mut self) -> Result<Id> {
        Ok(self.pop_last(1)?[0])
    }

    /// Nothing below the last mark can be taken, so each mark stays within the stack.
    fn pop_last(&mut self, count: usize) -> Result<Vec<Id>> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let rest = self.stack.len().checked_sub(count).filter(|&rest| rest >= floor);
        Ok(self.stack.split_off(rest.ok_or_else(|| damaged("an instruction lacks its operand"))?))
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let mark = self.marks.pop().ok_or_else(|| damaged("an instruction lacks its mark"))?;
        Ok(self.stack.split_off(mark))
    }

    /// Adds to the container on top of the stack.
    fn extend(&mut self, items: Vec<Id>, are_pairs: bool) -> Result<()> {
        let top = self.top()?;
        match &mut self.objects[top] {
            Object::Dict(known) if are_pairs && items.len().is_multiple_of(2) => known.extend(items),
            Object::Sequence(known) if !are_pairs => known.extend(items),
            _ => return Err(damaged("items are added to what cannot hold them")),
        }
        Ok(())
    }

    fn name_from_stack(&mut self) -> Result<Object> {
        let (attribute, module) = (self.pop()?, self.pop()?);
        match (&self.objects[module], &self.objects[attribute]) {
            (Object::Text(module), Object::Text(attribute)) => Name::find(module, attribute).map(Object::Name),
            _ => Err(damaged("a name is not text")),
        }
    }

    fn call(&mut self) -> Result<Object> {
        let (arguments, callee) = (self.pop()?, self.pop()?);
        let (&Object::Name(name), Object::Sequence(given)) = (&self.objects[callee], &self.objects[arguments]) else {
            return Err(damaged("it calls what has no name"));
        };
        if name != Name::Dict {
            return Ok(Object::Call(name, arguments));
        }
        // Python 3 fills an `OrderedDict` after the call. Python 2 passed it a list of pairs, and a `Counter` gets a dict.
        let mut items = Vec::new();
        match given.first().map(|&first| &self.objects[first]) {
            None => {}
            Some(Object::Dict(known)) => items.extend(known),
            Some(Object::Sequence(pairs)) => {
                for &pair in pairs {
                    match &self.objects[pair] {
                        Object::Sequence(pair) if pair.len() == 2 => items.extend(pair),
                        _ => return Err(damaged("a dictionary's item is not a pair")),
                    }
                }
            }
            Some(_) => return Err(damaged("a dictionary is made of what holds no items")),
        }
        self.spend(items.len())?;
        Ok(Object::Dict(items))
    }
}

/// An integer in two's complement, lowest byte first. One that needs more than 64 bits is no size.
fn long(bytes: &[u8]) -> Object {
    let sign = if bytes.last().is_some_and(|&last| last >= 0x80) { -1 } else { 0 };
    match bytes.len() {
        ..=8 => Object::Integer(bytes.iter().rfold(sign, |value, &byte| value << 8 | i64::from(byte))),
        _ => Object::Other,
    }
}
