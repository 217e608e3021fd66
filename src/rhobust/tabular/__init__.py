"""Tables with text columns and missing cells, as the numbers that estimators take."""
