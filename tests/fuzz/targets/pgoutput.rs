#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pgwake::internals::Parsers::default().pgoutput(bytes);
});
