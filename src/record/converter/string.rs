//! Kafka's `StringConverter`.

use super::{Converter, Destination, Encoding, Halt, KeyForm, Reader, TextReader};
use crate::record::format::plain::Plain;
use crate::record::program::Program;
use crate::record::template::Node;

pub struct Text;

impl Converter for Text {
    fn compile(&self, mut node: Node, _: &Destination<'_>) -> Result<Option<Program>, Halt> {
        node.expr.forget_defaults(&mut node.schema);
        Ok((!node.is_null()).then(|| Program::nullable(Plain, b"", node)))
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::new(TextReader)
    }

    fn encoding(&self) -> Encoding {
        Encoding::Text
    }

    fn key_form(&self) -> KeyForm {
        KeyForm { name: "string", has_integers_as_text: true, ..KeyForm::default() }
    }
}
