"""The checker of Xing's problem: sums over its pairs, and its duality gap."""
