from importlib.resources import files

import pytest

import afstream
from operators import errors, estimators


def test_package_exports_the_estimators_and_user_error():
    expected = {name: getattr(estimators, name) for name in estimators.__all__} | {"UserError": errors.UserError}
    assert {name: getattr(afstream, name) for name in afstream.__all__} == expected


def test_model_can_be_trained_saved_and_loaded(tmp_path):
    afstream.Logistic().fit([{"amount": 5}, {"amount": 900}] * 20, ["fine", "fraud"] * 20).save(tmp_path / "model")
    model = afstream.load(tmp_path / "model")
    assert isinstance(model, afstream.Logistic)
    assert model.predict_one({"amount": 850}) == "fraud"
    with pytest.raises(afstream.UserError):
        model.predict_one([850])


@pytest.mark.parametrize("package", ["afstream", "operators", "producers", "pipeline"])
def test_package_is_marked_as_typed(package):
    assert files(package).joinpath("py.typed").is_file()
