//! The evaluator's tensors.

use super::Element;

/// Elements in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub elements: Vec<Element>,
}

/// Visits each index of `shape` in row-major order.
pub(super) fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for (digit, &extent) in index.iter_mut().zip(shape).rev() {
            *digit += 1;
            if *digit < extent {
                break;
            }
            *digit = 0;
        }
    }
}

impl Array {
    pub fn from_fn(shape: &[usize], mut element: impl FnMut(&[usize]) -> Element) -> Array {
        let mut elements = Vec::with_capacity(shape.iter().product());
        for_each_index(shape, |index| elements.push(element(index)));
        Array { shape: shape.to_vec(), elements }
    }

    fn offset(&self, index: impl IntoIterator<Item = usize>) -> usize {
        index.into_iter().zip(&self.shape).fold(0, |offset, (digit, &extent)| {
            assert!(digit < extent, "index {digit} is outside a tensor of shape {:?}", self.shape);
            offset * extent + digit
        })
    }

    pub(super) fn at(&self, index: impl IntoIterator<Item = usize>) -> Element {
        self.elements[self.offset(index)]
    }

    pub(super) fn at_mut(&mut self, index: impl IntoIterator<Item = usize>) -> &mut Element {
        let offset = self.offset(index);
        &mut self.elements[offset]
    }

    pub(super) fn row(&self, row: usize) -> Array {
        Array::from_fn(&self.shape[1..], |index| self.at([row].into_iter().chain(index.iter().copied())))
    }
}
