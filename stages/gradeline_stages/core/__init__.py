"""The types that every stage and runner shares."""
