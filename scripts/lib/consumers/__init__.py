"""The consumers that scripts/consumers runs."""
