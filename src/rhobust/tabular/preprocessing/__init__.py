"""scikit-learn's preprocessing, read into a layout and a map from its matrix to the model's features."""
