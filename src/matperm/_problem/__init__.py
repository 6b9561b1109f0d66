"""From a user's weights to independent blocks, and what every method needs to know of one."""
