"""Other states of the user's files: git revisions, and mixtures of two versions."""
