"""How code is compiled and how long work is run. Knows nothing of permanents."""
