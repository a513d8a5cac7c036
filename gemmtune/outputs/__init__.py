"""Writers of the files that hand results to other programs."""
