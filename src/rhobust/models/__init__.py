"""The families of model. Each is one folder behind the interface of ``base``."""
