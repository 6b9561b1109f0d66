"""The public functions, and the one pipeline that they all go through."""
