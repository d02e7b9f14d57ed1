"""The certificate, the rules that reach its verdict, and the one rounding policy."""
