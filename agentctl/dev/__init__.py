"""`agentctl dev`: hot reload, and the playground."""
