"""From a user's weights to independent blocks: validation, and the decomposition."""
