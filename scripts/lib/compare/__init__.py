"""Runs Debezium beside pgwake, and compares what they publish. Start it with scripts/compare."""
