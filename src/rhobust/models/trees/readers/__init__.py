"""Each library's trees, read into a ``TreeEnsemble``."""
