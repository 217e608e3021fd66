"""What a graph is made of. Each operator owns its intervals and its linear relaxation."""
