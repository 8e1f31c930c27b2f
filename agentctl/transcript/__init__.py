"""What a task's events add up to: a Task, a reply as a user sees it, each turn's stream, and a line of summary."""
