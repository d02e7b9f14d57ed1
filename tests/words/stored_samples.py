import tightfit

SENTENCES = ["the cat drinks milk", "the dog drinks water", "猫 喝 milk"] * 5


def _word2vec():
    model = tightfit.Word2Vec(vector_size=4, sample=0, epochs=50, random_state=0, n_jobs=1)
    return model.fit(SENTENCES), ["the cat", "猫 barks", "nothing known"]


SAMPLES = {"word2vec": _word2vec}
