"""`agentctl new`: a project from a template."""
