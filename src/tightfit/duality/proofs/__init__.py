"""What can be proven about a point of a formula. Hints may come from anywhere; none is trusted."""
