"""Each prediction as a baseline plus one contribution from each column."""
