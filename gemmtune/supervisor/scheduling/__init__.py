"""Which shape is tuned next."""
