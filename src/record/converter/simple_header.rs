//! Kafka's `SimpleHeaderConverter`.

use super::{Converter, Destination, Encoding, Halt, KeyForm, Reader, TextReader};
use crate::record::format::json::Json;
use crate::record::format::plain::Plain;
use crate::record::program::Program;
use crate::record::schema::Type;
use crate::record::template::Node;

pub struct SimpleHeader;

impl Converter for SimpleHeader {
    fn compile(&self, node: Node, _: &Destination<'_>) -> Result<Option<Program>, Halt> {
        Ok(match node.schema.ty {
            _ if node.is_null() => None,
            Type::Struct(_) | Type::Array(_) | Type::Map(..) => Some(Program::nullable(Json::Header, b"", node)),
            _ => Some(Program::nullable(Plain, b"", node)),
        })
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::new(TextReader)
    }

    fn encoding(&self) -> Encoding {
        Encoding::Text
    }

    fn key_form(&self) -> KeyForm {
        KeyForm { name: "string", ..KeyForm::default() }
    }
}
