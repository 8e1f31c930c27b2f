"""The page that `dev` serves: the conversation beside its frames."""
