//! An import as a build script's user has it: inside the macro, with its weights in an image.

use tensor_dsl::prelude::*;
use tensor_dsl::{Image, tensor};

use crate::writer::graph;
use crate::{assert_close, import, numbers, run, wavy};

const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/import/snapshot.txt");

tensor! {
    include!("tests/import/snapshot.txt");
}

/// `UPDATE_EXPECT=1` rewrites the snapshot.
#[test]
fn the_macro_takes_an_import_with_awkward_names_and_reads_its_image() {
    let nodes = "a = MatMul(x, net.0.self.weight); b = LayerNormalization(a, net.0.LayerNorm.weight)
        c = MatMul(b, net.2.self.weight); y = Add(c, type.crate)";
    let awkward = graph("x: f32[batch, 2] -> y", nodes)
        .weight("net.0.self.weight", wavy(&[2, 3]))
        .weight("net.2.self.weight", wavy(&[3, 1]))
        .weight("type.crate", wavy(&[2]))
        .weight("net.0.LayerNorm.weight", wavy(&[3]));
    let imported = import(&awkward);
    if std::env::var_os("UPDATE_EXPECT").is_some() {
        std::fs::write(SNAPSHOT, imported.source()).unwrap();
    }
    assert_eq!(imported.source(), std::fs::read_to_string(SNAPSHOT).unwrap().replace('\r', ""));

    let image: [u8; 144] = imported.to_image().unwrap().try_into().unwrap();
    let (model, x) = (Model::from_image(Box::leak(Box::new(Image(image)))).unwrap(), wavy(&[3, 2]));
    let y = forward(&model, x.typed::<f32>().unwrap()).unwrap();
    assert_close(y.as_any(), &[3, 2], &numbers(&run(&imported, &[x])));
}
