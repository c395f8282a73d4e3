import fairtrial as ft


def test_the_result_holds_the_mean_of_what_each_arm_logged():
    trial = ft.Trial(
        baseline=ft.Arm(train=lambda cfg, seed: {"val": seed, "test": seed + 1}),
        idea=ft.Arm(train=lambda cfg, seed: {"val": seed, "test": seed + 2, "norm": 2.0 * seed}),
        direction="lower",
    )
    assert ft.run(trial, seeds=4).bench_report.logged == {"baseline": {}, "idea": {"norm": 3.0}}


def test_it_also_holds_all_that_a_probe_measured():
    def probe(run):
        return {"predicted": 1.0, "beside": run.steps}

    trial = ft.Trial(
        track=ft.track("tabular", n_train=64, epochs=3),
        baseline=ft.Arm(space={"lr": 0.01}),
        idea=ft.Arm(space={"weight_decay": 0.1}),
        predictions=[ft.Prediction("predicted", probe=probe, at_most=2)],
    )
    logged = ft.run(trial, seeds=2).bench_report.logged
    assert logged == {"baseline": {}, "idea": {"predicted": 1.0, "beside": 3.0}}
