"""The commands. Each parses, calls and prints; the work lives below."""
