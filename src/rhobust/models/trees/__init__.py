"""Tree ensembles: XGBoost's, LightGBM's, scikit-learn's and our own booster's."""
