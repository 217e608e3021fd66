"""What a loss does on a whole distribution: its minimisers, and consistency."""
