"""From what a model really runs to a graph."""
