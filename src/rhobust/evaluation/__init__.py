"""How robust a model is, and how robust any model could be."""
