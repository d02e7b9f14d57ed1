"""Word vectors: reading a corpus, training Word2Vec, and looking words up."""
