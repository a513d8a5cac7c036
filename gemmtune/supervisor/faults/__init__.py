"""Who is to blame for a worker's death."""
