"""What users call. Each checks its parameters, and delegates."""
