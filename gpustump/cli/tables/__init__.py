"""From a file as someone saved it to the typed columns that the estimators take."""
