"""Reading, checking and preparing AnnData, and simulating it."""
