import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tessera
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

FIXTURE = Path(__file__).parents[1] / "fixtures" / "estimator-v1"
QUICK = {"device": "cpu", "epochs": 3, "hidden": (8,), "train_batch_size": 64, "verbosity": "error"}
NOT_APPLYING = dict.fromkeys(
    (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")),
    "a repeated row changes the minibatches, and a weight does not",
)


@pytest.mark.parametrize("kind", [tessera.Classifier, tessera.Regressor])
def test_scikit_learns_checks(kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tessera.JobWarning)
        results = check_estimator(kind(), expected_failed_checks=NOT_APPLYING, on_fail=None, on_skip=None)
    assert len(results) > 40
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}


def test_eval_set_gets_the_metrics_of_scikit_learn(clicks):
    X, y = clicks
    weights = 1 + np.arange(len(y)) % 3
    held = X[2000:], y[2000:], weights[2000:]
    model = tessera.Classifier(**QUICK).fit(X[:2000], y[:2000], weights[:2000], eval_set=[held])
    scores = model.predict_proba(held[0])[:, 1]
    auc = roc_auc_score(held[1], scores, sample_weight=held[2])
    assert auc > 0.85
    assert model.summary_["eval"]["auc"] == pytest.approx(auc, abs=1e-3)
    assert model.summary_["eval"]["log_loss"] == pytest.approx(
        log_loss(held[1], scores, sample_weight=held[2]), abs=1e-4
    )


def test_weights_move_the_prediction_to_the_weighted_mean():
    X, y = pd.DataFrame({"x": ["a", "a", "b", "b"] * 500}), np.array([0.0, 1, 0, 1] * 500)
    model = tessera.Regressor(**QUICK | {"epochs": 20}).fit(X, y, sample_weight=[3, 1, 1, 9] * 500)
    np.testing.assert_allclose(model.predict(X[1:3]), [0.25, 0.9], atol=0.04)


@pytest.mark.parametrize(
    "classes",
    [
        [False, True],
        [-1, 1],
        [1, 2],
        [3.0, 10.0, 20.0],
        ["no", "yes"],
        ["yes", "zero"],
        ["a,b", 'say "c"', "é"],
        ["High", "high"],
        ["", "x"],
        ["NA", "None", "null"],
        [2**53, 2**53 + 1, 2**53 + 2],
    ],
    ids=str,
)
def test_classes_come_back_as_they_were_given(classes):
    x = np.arange(900) % len(classes)
    X, y = pd.DataFrame({"label": [f"c{i}" for i in x]}), np.array(classes)[x]
    model = tessera.Classifier(**QUICK).fit(X, y)
    model.save("job")
    for each in (model, tessera.load("job"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each.classes_, np.unique(classes), strict=True)
        np.testing.assert_array_equal(each.predict(X), y, strict=True)


@pytest.mark.parametrize("classes", [[" x", "x"], ["01", "1", "2"]], ids=str)
def test_two_spellings_of_a_class_are_refused(classes):
    with pytest.raises(tessera.BadDataError, match=f"as '{classes[0]}' and as '{classes[1]}'"):
        tessera.Classifier().fit(np.eye(len(classes)), classes)


def test_a_warm_start_keeps_what_the_last_fit_learned():
    X, y = pd.DataFrame({"x": list("abcd") * 300}), np.array([0, 1, 0, 1] * 300)
    later = X.x.isin(["c", "d"])
    model = tessera.Classifier(**QUICK, warm_start=True).fit(X, y).fit(X[later], y[later])
    assert model.score(X[~later], y[~later]) == 1


def test_columns_go_by_name(clicks):
    X, y = clicks
    model = tessera.Classifier(**QUICK).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X.iloc[:, ::-1].assign(more=1)), model.predict_proba(X))
    with pytest.raises(tessera.Error, match="'site'"):
        model.predict(X.drop(columns="site"))
    with pytest.raises(tessera.BadDataError, match=r"row 2: .*'price'.*'12o'"):
        model.predict(X[:3].assign(price=["1", "12o", "3"]))


def test_the_command_line_scores_what_python_trained_and_the_reverse(clicks, command, predict):
    X, y = clicks
    X.assign(clicked=y).to_parquet("rows.parquet")
    tessera.Classifier(**QUICK).fit(X, y).save("ours")
    assert "AUC 0.9" in command("eval --model ours --files rows.parquet")
    command("train --train-files rows.parquet --label clicked --job-dir theirs --epochs 2 --device cpu")
    command("export --model theirs --out served --precision int8")
    for folder in ("ours", "theirs", "served"):
        model = tessera.load(folder)
        assert model.classes_.tolist() == [0, 1]
        scores = model.predict_proba(X)[:, 1].astype(np.float32)
        np.testing.assert_array_equal(scores, predict(folder, "rows.parquet"))


def test_partial_fit_goes_on_learning_also_after_a_fit_and_a_pickle(clicks):
    X, y = clicks
    keywords = QUICK | {"epochs": None}
    model = tessera.Classifier(**keywords).partial_fit(X[:500], y[:500], classes=[0, 1])
    losses = [log_loss(y, model.predict_proba(X))]
    for _ in range(2):
        model = pickle.loads(pickle.dumps(model))
        losses.append(log_loss(y, model.partial_fit(X, y).predict_proba(X)))
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.42
    fitted = tessera.Classifier(**QUICK).fit(X, y)
    for _ in range(3):
        fitted.partial_fit(X, 1 - y)
    assert fitted.score(X, 1 - y) > 0.7


def test_a_pipeline_is_searched_in_several_processes(clicks):
    X, y = clicks
    pipeline = make_pipeline(OneHotEncoder(), tessera.Classifier(**QUICK))
    search = GridSearchCV(pipeline, {"classifier__hidden": [(4,), (8, 4)]}, scoring="roc_auc", cv=2, n_jobs=2)
    assert search.fit(X[["site", "member"]], y).best_score_ > 0.68
    with pytest.raises(NotFittedError):
        clone(search.best_estimator_[-1]).predict(X)


def test_save_replaces_only_an_earlier_save(clicks):
    X, y = clicks
    first, second = (tessera.Classifier(**QUICK, seed=seed).fit(X, y) for seed in (1, 2))
    first.save("job")
    second.save("job")
    tessera.load("job").save("job")
    np.testing.assert_array_equal(tessera.load("job").predict_proba(X), second.predict_proba(X))
    Path("job/notes.txt").write_text("mine")
    with pytest.raises(tessera.BadJobError, match="something other"):
        first.save("job")
    assert Path("job/notes.txt").read_text() == "mine"


def test_a_model_leaves_no_files_behind(clicks):
    model = tessera.Classifier(**QUICK, spill_dir="scratch").fit(*clicks)
    assert list(Path("scratch").iterdir())
    del model
    assert not list(Path("scratch").iterdir())


def test_what_the_first_format_stored_still_opens():
    rows = pd.read_csv(FIXTURE / "rows.csv")
    for model in (tessera.load(FIXTURE / "saved"), pickle.loads((FIXTURE / "estimator.pickle").read_bytes())):
        assert model.classes_.tolist() == [10, 20, 30]
        assert list(model.hidden) == [4]
        np.testing.assert_allclose(model.predict_proba(rows), rows[["p10", "p20", "p30"]], atol=1e-6)
