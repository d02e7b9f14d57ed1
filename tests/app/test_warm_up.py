from tightfit.app import workloads


def test_a_second_warm_up_compiles_nothing(cli):
    workloads.run(["GaussianNB"])
    done = cli("warm-up", "GaussianNB")
    assert done.code == 0
    assert done.out.startswith("Compiled 0 functions")
    assert list(workloads.cache_folder().rglob("fingerprint.*.nbc"))


def test_an_unknown_model_is_named(cli):
    done = cli("warm-up", "SVM")
    assert done.code == 2
    assert "no model 'SVM'" in done.err
    assert "SVC" in done.err
