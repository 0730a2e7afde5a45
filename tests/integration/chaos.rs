//! SIGKILL at random while writers move keys and delete single copies of identical rows.
//! `scripts/chaos` runs it for longer, through CHAOS_KILLS, CHAOS_SECONDS and CHAOS_SEED.

use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::delivery::{CHUNK_KEY, CHUNK_SIZE, INCREMENTAL, LINGUISTIC, RATE, READ_ORDER};
use crate::support::Case;
use crate::support::replay::Replay;
use crate::support::writers::Writers;

const SETUP: &str = "
    CREATE TABLE keyed (id int PRIMARY KEY, v int);
    INSERT INTO keyed SELECT i * 2, i FROM generate_series(0, 999) i;
    CREATE TABLE named (name text COLLATE linguistic PRIMARY KEY, id int UNIQUE);
    INSERT INTO named SELECT (ARRAY['a', 'B', 'é', 'Z'])[1 + i % 4] || i, i FROM generate_series(0, 999) i;
    CREATE TABLE copies (k int, v int); CREATE INDEX ON copies (k); ALTER TABLE copies REPLICA IDENTITY FULL;
    INSERT INTO copies SELECT nullif(i % 200 * 10, 0), i % 2 FROM generate_series(1, 1000) i;
    CREATE TABLE unindexed (k int, v int); ALTER TABLE unindexed REPLICA IDENTITY FULL;
    INSERT INTO unindexed SELECT * FROM copies;";

const WRITES: &[&str] = &[
    "INSERT INTO keyed VALUES ($a, $b) ON CONFLICT (id) DO UPDATE SET v = $b",
    "UPDATE keyed SET id = $b WHERE id = $a",
    "DELETE FROM keyed WHERE id = $a",
    "INSERT INTO named VALUES ('Ä' || $b, $a) ON CONFLICT DO NOTHING",
    "UPDATE named SET name = (ARRAY['A', 'b', 'É', 'z'])[1 + $b % 4] || $b WHERE id = $a",
    "DELETE FROM named WHERE id = $a",
    "INSERT INTO copies SELECT nullif($a / 10 * 10, 0), $b % 2 FROM generate_series(1, 2)",
    "DELETE FROM copies WHERE ctid = (SELECT ctid FROM copies WHERE k = $a / 10 * 10 OR k IS NULL AND $a < 100 LIMIT 1)",
    "UPDATE copies SET k = nullif($b / 100 * 100, 0) WHERE ctid = (SELECT ctid FROM copies WHERE k = $a / 10 * 10 LIMIT 1)",
    "UPDATE copies SET v = 1 - v WHERE k = $a / 10 * 10",
    "INSERT INTO unindexed VALUES (nullif($a / 10 * 10, 0), $b % 2)",
    "DELETE FROM unindexed WHERE ctid = (SELECT ctid FROM unindexed WHERE k = $a / 10 * 10 LIMIT 1)",
    "UPDATE unindexed SET k = nullif($b / 100 * 100, 0) WHERE ctid = (SELECT ctid FROM unindexed WHERE k = $a / 10 * 10 LIMIT 1)",
];

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// One connector's life, from its first start to a few kills after its snapshot. Returns the kills
/// in the snapshot and after it.
fn one_life(seed: u64) -> (u64, u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let is_by_blocks = seed % 8 == 2 || seed % 8 == 4;
    let mut case = Case::new(&format!("{LINGUISTIC}{SETUP}"))
        .with(&[(CHUNK_KEY, "k"), ("topic.creation.default.partitions", "6")]);
    case.set(INCREMENTAL, seed % 2 == 1)
        .set(CHUNK_SIZE, rng.random_range(5..60))
        .set("snapshot.max.threads", rng.random_range(1..4))
        .set(READ_ORDER, if is_by_blocks { "block" } else { "key" })
        // So small that the writes between two starts are a backlog.
        .set(crate::catch_up::MOST_BYTES, 1 << rng.random_range(18..24));
    // Without a limit, the tables are small enough to be read together.
    if seed % 8 < 6 {
        case.set(RATE, 1000);
    }
    let writers = Writers::start(&case, seed, 2000, WRITES);
    let mut kills = (0, 0);
    while kills.1 < 2 {
        let pgwake = case.start();
        // Some kills fall in start-up; the others wait for some progress, so that the life ends.
        if rng.random_ratio(5, 6) {
            let reached = || (case.offset().map(|offset| offset["lsn"].clone()), case.state()["progress"].clone());
            let before = reached();
            pgwake.wait_until("progress", || reached() != before);
        }
        // On a slow machine the writers could otherwise outrun a connector that is killed so often.
        if kills.0 >= setting("CHAOS_KILLS", 0).clamp(10, 30) {
            pgwake.wait_until("the snapshot's end", || {
                case.offset().is_some_and(|offset| offset.get("snapshot").is_none())
            });
        }
        std::thread::sleep(Duration::from_millis(rng.random_range(0..1200)));
        pgwake.kill();
        let is_streaming = case.offset().is_some_and(|offset| offset.get("snapshot").is_none());
        *if is_streaming { &mut kills.1 } else { &mut kills.0 } += 1;
    }
    let pgwake = case.start();
    let commits = writers.finish();
    case.sync(&pgwake);
    let by_key = if is_by_blocks { Replay::Upserts } else { Replay::ByKey };
    for (table, how) in
        [("keyed", by_key), ("named", by_key), ("copies", Replay::Multiset), ("unindexed", Replay::Multiset)]
    {
        case.assert_replays(table, how);
        assert!(case.table_state(table)["diverged"].is_null());
    }
    println!(
        "seed {seed}: {} kills in the snapshot, {} after it, {commits} transactions; 4 topics equal their tables",
        kills.0, kills.1
    );
    kills
}

#[test]
fn topics_equal_their_tables_after_random_kills() {
    let (started, first_seed, mut kills) = (Instant::now(), setting("CHAOS_SEED", 0), (0, 0));
    for seed in first_seed.. {
        let more = one_life(seed);
        kills = (kills.0 + more.0, kills.1 + more.1);
        // Three lives at the least: by key, incremental, and by blocks.
        if seed > first_seed + 1
            && kills.0 + kills.1 >= setting("CHAOS_KILLS", 0)
            && started.elapsed().as_secs() >= setting("CHAOS_SECONDS", 0)
        {
            break;
        }
    }
    println!("{} kills, {} of them in a snapshot", kills.0 + kills.1, kills.0);
}
