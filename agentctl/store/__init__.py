"""The task log, on SQLite or PostgreSQL."""
