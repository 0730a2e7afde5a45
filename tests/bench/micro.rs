//! The parsers and encoders, on a row of `orders.sql`: cargo bench --features internals --bench micro

use divan::{Bencher, black_box};
use pgwake::internals::{Parsers, RowEncoder};

const COLUMNS: [(&str, i32); 10] = [
    ("int8", -1),
    ("int4", -1),
    ("uuid", -1),
    ("varchar", 20),
    ("numeric", (12 << 16) + 2 + 4),
    ("float8", -1),
    ("bool", -1),
    ("text", -1),
    ("timestamptz", -1),
    ("timestamp", -1),
];
const LINE: &str = "123456\t48064\te10adc39-49ba-59ab-be56-e057f20f883e\tnew\t8271.36\t432.5\tt\t\
    deliver to 25d55ad283aa400af464c76d713c07ad before noon\t2024-01-02 10:17:51.185088+00\t2024-01-04 10:17:36\n";

fn main() {
    divan::main();
}

#[divan::bench]
fn pgoutput_insert(bencher: Bencher) {
    let mut message = b"I\0\0\x40\0N\0\x0a".to_vec();
    for column in LINE.trim_end().split('\t') {
        message.extend([&b"t"[..], &(column.len() as u32).to_be_bytes(), column.as_bytes()].concat());
    }
    let mut parsers = Parsers::default();
    bencher.bench_local(|| assert!(parsers.pgoutput(black_box(&message))));
}

#[divan::bench]
fn copy_line(bencher: Bencher) {
    let (mut parsers, mut line) = (Parsers::default(), LINE.as_bytes().to_vec());
    bencher.bench_local(|| assert_eq!(parsers.copy(black_box(&mut line)), 1));
}

#[divan::bench(args = ["AvroConverter", "JsonConverter"])]
fn record(bencher: Bencher, converter: &str) {
    let mut encoder = RowEncoder::new(converter, &COLUMNS, LINE);
    encoder.encode();
    bencher.bench_local(|| encoder.encode());
}

/// An envelope around the key and one other column.
#[divan::bench(args = [1, 4, 5, 7, 8, 9])]
fn avro_record_with_column(bencher: Bencher, index: usize) {
    let value = LINE.trim_end().split('\t').nth(index).unwrap();
    let mut encoder = RowEncoder::new("AvroConverter", &[COLUMNS[0], COLUMNS[index]], &format!("1\t{value}\n"));
    encoder.encode();
    bencher.bench_local(|| encoder.encode());
}
