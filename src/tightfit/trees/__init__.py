"""Decision trees and their ensembles, on one binned engine."""
