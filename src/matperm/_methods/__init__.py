"""The methods: blocks in, answers out."""
