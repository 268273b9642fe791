"""GPUs: finding them, and working out which ones the inherited masks leave."""
