"""The mathematics: blocks in, answers out."""
