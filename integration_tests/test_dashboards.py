"""What a real optuna-dashboard and a real TensorBoard show, in a real browser."""

from contextlib import contextmanager

import keras
import optuna_dashboard
import pytest
from playwright.sync_api import expect

from integration_tests.keras_searches import FunctionTuner
from integration_tests.processes import (
    find_free_port,
    make_script_arguments,
    start_process,
    wait_for_port,
)
from integration_tests.test_keras_tuner_callback import create_tuner
from tests.plugins.optuna.studies import create_study, quadratic
from xbo_plugins.keras_tuner import attach
from xbo_plugins.optuna import ExplainCallback

TIMEOUT_MS = 60_000


@contextmanager
def open_page(browser, server, directory, path):
    """Start `server` on localhost and open `path`, blocking requests to any other origin."""
    port = find_free_port()
    origin = f"http://127.0.0.1:{port}/"
    arguments = [*server, "--host", "127.0.0.1", "--port", port]
    with start_process(arguments, directory) as process:
        wait_for_port(port, process)
        page = browser.new_page(viewport={"width": 1400, "height": 2400})
        page.route(lambda url: not url.startswith(origin), lambda route: route.abort())
        page.goto(origin + path)
        yield page
        page.close()


def test_optuna_dashboard_shows_figures_and_summary_below_user_note(browser, tmp_path):
    study = create_study(storage=f"sqlite:///{tmp_path}/db", study_name="quadratic")
    optuna_dashboard.save_note(study, "My own remark.")
    with ExplainCallback(every=10) as callback:
        study.optimize(quadratic, n_trials=40, callbacks=[callback])
    server = [
        *make_script_arguments("from optuna_dashboard._cli import main; main()"),
        "sqlite:///db",
    ]
    with open_page(browser, server, tmp_path, "dashboard/studies/1") as page:
        expect(page.locator("[id*=xbo-] .plot-container")).to_have_count(5, timeout=TIMEOUT_MS)
        page.screenshot(path=tmp_path / "figures.png", full_page=True)
        page.goto(page.url + "/note")
        expect(page.get_by_text("My own remark.").first).to_be_visible(timeout=TIMEOUT_MS)
        expect(page.get_by_text("40 trials").first).to_be_visible()
        expect(page.get_by_text("replaces everything")).to_have_count(0)
        page.screenshot(path=tmp_path / "note.png", full_page=True)


def test_tensorboard_shows_scalars_and_text(browser, tmp_path, monkeypatch):
    run_trial = FunctionTuner.run_trial
    monkeypatch.setattr(FunctionTuner, "run_trial", lambda self, trial, **_: run_trial(self, trial))
    attach(tuner := create_tuner(tmp_path, trial_count=40), every=10)
    tuner.search(callbacks=[keras.callbacks.TensorBoard(tmp_path / "logs")])
    server = ["-m", "tensorboard.main", "--logdir", "logs", "--load_fast", "false"]
    with open_page(browser, server, tmp_path, "#scalars") as page:
        expect(page.get_by_text("tunability of score").first).to_be_visible(timeout=TIMEOUT_MS)
        url = page.url.split("#")[0].split("?")[0] + "data/plugin/scalars/scalars"
        points = page.request.get(url, params={"run": "xbo", "tag": "tunability of score/x"}).json()
        assert [step for _, step, _ in points][:4] == [10, 20, 30, 40]
        assert points[-1][2] == pytest.approx(0.64, abs=0.06)
        expect(page.locator("vz-line-chart2 path.line").first).to_be_attached(timeout=TIMEOUT_MS)
        page.screenshot(path=tmp_path / "scalars.png")
        page.goto(page.url.split("#")[0] + "#text")
        expect(page.get_by_text("40 trials").first).to_be_visible(timeout=TIMEOUT_MS)
        page.screenshot(path=tmp_path / "text.png")
