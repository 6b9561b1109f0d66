"""Reading weights from files, and writing marginals and samples."""
