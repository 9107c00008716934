//! What `tensor!` gives to Rust: its structs, its functions, and their names.

use tensor_dsl::prelude::*;
use tensor_dsl::{ErrorKind, Workspace};

tensor! {
    pub const WIDTH: usize = 3;
    pub const SLOPE: f32 = -0.5;

    pub struct Lm<VOCAB> {
        table: f32[VOCAB, WIDTH] = ones(),
        pairs: f32[2 * VOCAB + 1] = uniform(VOCAB as f32, VOCAB as f32 + 1.0),
    }

    pub fn look_up(model: &Lm<V>, tokens: i64[B]) -> f32[B, WIDTH] {
        model.table[tokens]
    }

    pub struct Counter {
        layer: Linear<2, 2>,
        count: i64,
    }

    impl Counter {
        pub fn advance(&mut self, by: i64) -> i64 {
            self.count += by;
            self.count
        }
    }

    pub fn spread(x: f32[N], range: (f32, f32), total: &mut f32) -> (f32, (f32[N], bool)) {
        *total += x.sum();
        (x.max(), (x * range.0 + range.1, (x > 0.0).all()))
    }

    #[precision(bf16)]
    pub fn coarse(a: f32[N, 2]) -> f32 {
        a.linear(a).max()
    }

    pub fn reverse(numbers: [f32; 2]) -> [f32; 2] {
        [numbers[1], numbers[0]]
    }

    pub fn count_to(end: usize) -> i64[end] {
        arange(end)
    }

    pub fn blank() -> f32[ROWS, 2] {
        zeros([ROWS, 2])
    }

    pub fn slopes(model: &Counter, x: f32[2]) -> Grad<Counter> {
        grad(model.layer(x).sum(), model)
    }
}

// A second block in one module, with the same layer.
tensor! {
    #![aot]

    pub struct Twin {
        layer: Linear<2, 2>,
        count: i64,
    }

    pub fn twin_count(twin: &Twin) -> i64 {
        twin.count
    }

    pub fn double(x: f32[2, 2]) -> f32[2, 2] {
        x + x
    }
}

#[test]
fn constants_reach_rust() {
    assert_eq!((WIDTH, SLOPE), (3, -0.5));
}

#[test]
fn open_sizes_come_from_init() {
    let model = Lm::init(5, &mut Rng::seed(0)).unwrap();
    assert_eq!((model.table.shape(), model.pairs.shape()), (&[5, 3][..], &[11][..]));
    assert!(model.pairs.as_slice().iter().all(|x| (5.0..=6.0).contains(x)));
    assert_eq!(look_up(&model, &[4, 0]).unwrap(), Tensor::ones([2, 3]));
    assert_eq!(look_up(&model, &[5]).unwrap_err().kind(), ErrorKind::Index);
}

#[test]
fn a_method_updates_its_struct() {
    let mut counter = Counter::init(&mut Rng::seed(0));
    assert_eq!((counter.advance(2).unwrap(), counter.advance_on(&mut Executor::new(), 3).unwrap()), (2, 5));
    assert_eq!((counter.count.item(), Counter::advance_function().name()), (5, "Counter::advance"));
}

#[test]
fn numbers_and_tuples_are_plain() {
    let mut total = 10.0;
    let expected = (3.0, (Tensor::from([2.5, 6.5]), true));
    assert_eq!(spread(&[1.0, 3.0], (2.0, 0.5), &mut total).unwrap(), expected);
    let (mut largest, mut line, mut positive) = (0.0, [0.0; 2], true);
    let out = (&mut largest, (&mut line, &mut positive));
    spread_into(&mut Executor::new(), &vec![-1.0, 2.0], (1.0, 1.0), &mut total, out).unwrap();
    assert_eq!((total, largest, line, positive), (15.0, 2.0, [0.0, 3.0], false));
    assert_eq!(reverse([1.0, 2.0]).unwrap(), [2.0, 1.0]);
}

#[test]
fn sizes_that_no_shape_gives_are_arguments() {
    assert_eq!(count_to(3).unwrap().as_slice(), [0, 1, 2]);
    assert_eq!(blank(4).unwrap().shape(), [4, 2]);
}

#[test]
fn a_result_may_be_a_struct() {
    let grads: Grad_Counter = slopes(&Counter::init(&mut Rng::seed(0)), &[3.0, 4.0]).unwrap();
    assert_eq!(grads.layer.weight, Tensor::from([[3.0, 4.0], [3.0, 4.0]]));
}

#[test]
fn a_struct_converts_to_another_blocks_without_a_copy() {
    let mut counter = Counter::init(&mut Rng::seed(0));
    counter.advance(7).unwrap();
    let address = counter.layer.weight.as_slice().as_ptr();
    let twin: Twin = counter.convert().unwrap();
    assert_eq!((twin_count(&twin).unwrap(), twin.layer.weight.as_slice().as_ptr()), (7, address));
}

#[test]
fn a_misshapen_leaf_is_refused_on_entry() {
    let mut counter = Counter::init(&mut Rng::seed(0));
    counter.layer.bias = Tensor::zeros([3]);
    assert_eq!((counter.advance(1).unwrap_err().kind(), counter.count.item()), (ErrorKind::Shape, 0));
}

#[test]
fn fixed_sizes_run_in_a_constant_workspace() {
    let mut out = [[0.0; 2]; 2];
    double_into(&mut Workspace::<{ double_workspace() }>::new(), &[[1.0, 2.0], [3.0, 4.0]], &mut out).unwrap();
    assert_eq!(out, [[2.0, 4.0], [6.0, 8.0]]);
}

#[test]
fn only_a_dev_build_leaves_out_the_kernels() {
    let mut aot = Executor::new().backend(Backend::Aot);
    let emitted = !cfg!(debug_assertions) || option_env!("TENSOR_BACKEND") == Some("aot");
    assert_eq!(aot.prepare(reverse_function()).is_ok(), emitted);
    aot.prepare(double_function()).unwrap();
}

#[test]
fn a_message_gives_the_line_in_the_rust_file() {
    let line = line!() + 3;
    tensor! {
        pub fn first_two(x: f32[N]) -> f32[2] {
            x[..2]
        }
    }
    let message = first_two(&[1.0]).unwrap_err().to_string();
    assert!(message.contains(&format!("tests/interface.rs:{line}:")), "{message}");
}

#[test]
fn a_fragment_of_another_macro_keeps_its_precedence() {
    macro_rules! scaled {
        ($name:ident, $size:literal, $factor:expr) => {
            tensor! {
                pub fn $name(x: f32[$size]) -> f32[$size] {
                    x * $factor
                }
            }
        };
    }
    scaled!(triple, 2, 1.0 + 2.0);
    assert_eq!(triple(&[1.0, 2.0]).unwrap().as_slice(), [3.0, 6.0]);
}

mod awkward_names {
    use tensor_dsl::prelude::*;

    tensor! {
        #![aot]

        pub const out: f32 = 2.0;

        pub struct Result {
            self: f32 = ones(),
            self_: f32,
            type: f32[2],
        }

        impl Result {
            pub fn init(&self) -> f32 {
                self.self
            }
        }

        pub fn step(executor: f32, call: f32, gen: f32, rt: &Result) -> f32 {
            executor + call * gen + rt.self
        }

        pub fn step_on(kernel: f32, arguments: f32, task: f32) -> f32 {
            kernel - arguments * task * out
        }

        pub fn core(größe: f32) -> f32 {
            -größe
        }
    }

    #[test]
    fn keywords_and_generated_names_give_way() {
        let state = Result::init_(&mut Rng::seed(0));
        assert_eq!((state.self__.item(), state.self_.item(), state.r#type.len()), (1.0, 0.0, 2));
        assert_eq!(state.leaves().iter().map(|leaf| leaf.0).collect::<Vec<_>>(), ["self", "self_", "type"]);
        assert_eq!(state.init().unwrap(), 1.0);
        assert_eq!(step_on_(&mut Executor::new(), 1.0, 2.0, 3.0, &state).unwrap(), 8.0);
        assert_eq!((step_on(9.0, 2.0, 1.0).unwrap(), core(1.0).unwrap()), (5.0, -1.0));
    }
}

#[test]
fn the_precision_rounds_operands_unless_the_executor_overrides_it() {
    let a = Tensor::from([[1025.0, 1.0]; 17]);
    assert_eq!(coarse(&a).unwrap(), 1024.0 * 1024.0 + 1.0);
    assert_eq!(
        coarse_on(&mut Executor::new().precision(tensor_dsl::Precision::F32), &a).unwrap(),
        1025.0 * 1025.0 + 1.0
    );
}

mod library_layers {
    use tensor_dsl::prelude::*;

    tensor! {
        pub struct Tagger {
            lstm: Lstm<2, 4>,
            attention: MultiheadAttention<4, 2>,
            head: (Linear<4, 4, BIAS = false>, Relu, Linear<4, 3, BIAS = false>),
        }

        pub fn tag(model: &Tagger, x: f32[T, B, 2]) -> f32[T, B, 3] {
            model.head(model.attention(model.lstm(x).0))
        }
    }

    #[test]
    fn their_keys_are_pytorchs() {
        let model = Tagger::init(&mut Rng::seed(0));
        assert_eq!(
            model.leaves().iter().map(|(path, _)| *path).collect::<Vec<_>>().join(" "),
            "lstm.weight_ih_l0 lstm.weight_hh_l0 lstm.bias_ih_l0 lstm.bias_hh_l0 attention.in_proj_weight \
             attention.in_proj_bias attention.out_proj.weight attention.out_proj.bias head.0.weight head.2.weight"
        );
        assert_eq!(model.attention.out_proj.bias, Tensor::zeros([4]));
        assert_eq!(tag(&model, &Tensor::ones([5, 1, 2])).unwrap().shape(), [5, 1, 3]);
    }
}

mod imports {
    use tensor_dsl::prelude::*;

    pub mod layers {
        tensor_dsl::tensor! {
            const T: usize = 2;

            pub struct Small {
                fc: Linear<T, T> = ones(),
            }

            impl Small {
                fn forward(&self, x: f32[B, T]) -> f32[B, T] {
                    self.fc(x)
                }
            }

            pub mod blocks {
                pub const GAIN: f32 = 3.0;

                pub struct Gain<N> {
                    by: f32[N] = GAIN,
                }

                pub fn test(gain: &Gain<N>, x: Tensor) -> Tensor {
                    gain.by * x
                }
            }
        }
    }

    mod first {
        tensor_dsl::tensor! {
            use super::layers::blocks::*;
            pub use super::layers::Small as Model;

            pub fn run(model: &Model, gain: &Gain<2>, x: f32[T, 2]) -> _ {
                gain.test(model(x))
            }
        }
    }

    // It knows `Small` only through `first`, and then through the block beside it.
    tensor! {
        use first::Model;
        use layers::blocks;

        pub struct Outer {
            inner: Model,
        }

        pub fn head(outer: &Outer) -> Linear<2, 2> {
            outer.inner.fc
        }

        pub fn total(gains: &[blocks::Gain<3>; 2]) -> f32 {
            gains[0].by.sum() + gains[1].by.sum()
        }
    }

    tensor! {
        #![aot]
        #![allow(uncalled_mistake)]
        use self::Outer;

        fn draft(x: Tensor) -> Tensor {
            x.unwritten()
        }

        pub fn bias(outer: &Outer) -> f32 {
            outer.inner.fc.bias[0]
        }
    }

    mod sibling {
        tensor_dsl::tensor! {
            use crate::imports::layers::blocks::Gain;

            pub type Three = Gain<3>;
        }
    }

    // Plain blocks keep types of their own, so each may have its own `impl`s.
    impl layers::Linear_2_2 {
        fn width(&self) -> usize {
            self.bias.len()
        }
    }

    #[test]
    fn an_imported_struct_keeps_its_rust_type() {
        let mut rng = Rng::seed(0);
        let outer = Outer { inner: layers::Small::init(&mut rng) };
        let found = first::run(&outer.inner, &first::Gain_2::init(&mut rng), &[[1.0, 2.0]; 3]).unwrap();
        assert_eq!(found, Tensor::from([[4.0 * layers::blocks::GAIN; 2]; 3]));
        assert_eq!((head(&outer).unwrap().width(), bias(&outer).unwrap()), (2, 1.0));
    }

    #[test]
    fn a_parameter_takes_the_same_instance_from_a_block_that_it_does_not_import() {
        let gain = sibling::Three::init(&mut Rng::seed(0));
        assert_eq!(total(&[gain.clone(), gain]).unwrap(), 18.0);
    }

    #[test]
    fn a_block_in_a_function_imports_too() {
        use layers as local;
        tensor! {
            use local::Small;

            pub fn weight(small: &Small) -> f32 {
                small.fc.weight.sum()
            }
        }
        assert_eq!(weight(&layers::Small::init(&mut Rng::seed(0))).unwrap(), 4.0);
    }

    /// Blocks of the same text do not collide, and nor do names that Rust has macros for.
    macro_rules! twice {
        ($($name:ident)*) => {$(
            mod $name {
                tensor_dsl::tensor! { pub struct Debug<N> {} pub const N: usize = 1; pub fn test() {} }

                #[test]
                fn runs() {
                    assert_eq!((test().is_ok(), N), (true, 1));
                }
            }
        )*};
    }
    twice!(one two);
}
