"""`fleet doc`: an experiment notebook, as plain files under the repository's docs/."""
