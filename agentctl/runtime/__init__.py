"""Running tasks: drive an agent, pause it, cancel it, and feed everyone who follows it."""
