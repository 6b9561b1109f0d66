"""Long work in chunks, over threads or an executor. It knows nothing of permanents."""
