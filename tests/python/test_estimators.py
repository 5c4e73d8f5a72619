import multiprocessing
import pickle
import warnings
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import tessera
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer, log_loss, roc_auc_score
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


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        (["stay", "churn"], "--positive-label churn"),
        (["No", "Yes"], ""),
        ([0.0, 1.0], ""),
        ([False, True], ""),
    ],
    ids=str,
)
def test_a_job_of_the_command_line_has_the_classes_of_its_file(labels, flags, command):
    pd.DataFrame({"x": ["a", "b"] * 400, "label": labels * 400}).to_csv("rows.csv", index=False)
    command(f"train --train-files rows.csv --job-dir job --device cpu --epochs 3 {flags}")
    rows = pd.read_csv("rows.csv")
    X, y = rows[["x"]], rows.label
    child = tessera.Classifier(warm_start="job", train_steps=1, learning_rate=1e-6).fit(X, y)
    for model in (tessera.load("job"), child, tessera.load("job").partial_fit(X[:2], y[:2])):
        assert model.classes_.tolist() == sorted(labels)
        assert model.score(X, y) == get_scorer("roc_auc")(model, X, y) == 1


@pytest.mark.parametrize(("dtype", "classes"), [("Int64", [2**60, 2**60 + 1]), ("boolean", [False, True])])
def test_nullable_labels_keep_their_kind(dtype, classes):
    y = pd.Series(classes * 200, dtype=dtype)
    model = tessera.Classifier(**QUICK).fit(pd.DataFrame({"x": ["a", "b"] * 200}), y)
    np.testing.assert_array_equal(model.classes_, np.array(classes), strict=True)


def test_the_label_may_be_a_column_of_any_frame():
    rows = pl.DataFrame({"x": ["a", "b", "c"] * 200, "y": ["one", "two", "three"] * 200})
    coded = rows.cast({"y": pl.Categorical})
    queries = duckdb.sql("from rows"), duckdb.connect().execute("from rows"), rows.lazy()
    for X in (rows, coded, *queries, rows.to_dict(as_series=False), rows.to_numpy(structured=True)):
        model = tessera.Classifier(**QUICK, label="y").fit(X)
        assert model.predict(rows[:3]).tolist() == ["one", "two", "three"]
    np.testing.assert_allclose(model.predict_proba(rows).sum(axis=1), 1, rtol=1e-15)


def test_durations_and_dictionaries_mean_the_same_in_every_batch():
    x = np.arange(600) % 20
    X = pd.DataFrame({"wait": x.astype("timedelta64[s]"), "user": [{"a": 1, "b": i % 3} for i in range(600)]})
    model = tessera.Regressor(**QUICK).fit(X, x)
    np.testing.assert_array_equal(model.predict(X.astype({"wait": "timedelta64[ns]"})), model.predict(X))
    for user in ({"a": 1}, None):
        batch = X[:2].assign(user=[user, {"a": 1, "b": 2}])
        assert model.predict(batch[:1]) == model.predict(batch)[0]


def test_columns_with_levels_go_by_name():
    X = pd.DataFrame(np.eye(2).repeat(200, 0), columns=pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")]))
    model = tessera.Classifier(**QUICK).fit(X, X["a", "x"])
    assert model.score(X.iloc[:, ::-1], X["a", "x"]) == 1


@pytest.mark.filterwarnings("error::tessera.JobWarning")
def test_fits_of_every_kind_follow_each_other(clicks):
    X, y = clicks[0][["price", "site"]], clicks[1]
    model = tessera.Classifier(warm_start=True).fit(X, y, sample_weight=1 + y).fit(X, y)
    model = pickle.loads(pickle.dumps(model.partial_fit(X, y * 1.0))).partial_fit(X, y == 1)
    before = model.predict_proba(X)
    model.set_params(learning_rate=1e-9, dense_learning_rate=1e-9).partial_fit(X, 1 - y)
    np.testing.assert_allclose(model.predict_proba(X), before, atol=1e-3)
    assert model.set_params(learning_rate=None, dense_learning_rate=None).fit(X, y).score(X, y) > 0.7


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_that_it_cannot_learn_on(clicks):
    model = tessera.Classifier().partial_fit(*clicks, classes=[0, 1])

    def learn():
        with pytest.raises(tessera.Error, match="forked"):
            model.partial_fit(*clicks)

    child = multiprocessing.get_context("fork").Process(target=learn)
    child.start()
    child.join()
    assert child.exitcode == 0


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
