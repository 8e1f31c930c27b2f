"""The catalog of yield types, and previews of their frames."""
