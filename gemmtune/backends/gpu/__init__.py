"""This package places, launches, times and checks GEMMs, for hipBLASLt and cuBLASLt alike."""
