import fairtrial as ft


def test_the_result_holds_the_mean_of_what_each_arm_logged():
    trial = ft.Trial(
        baseline=ft.Arm(train=lambda cfg, seed: {"val": seed, "test": seed + 1}),
        idea=ft.Arm(train=lambda cfg, seed: {"val": seed, "test": seed + 2, "norm": 2.0 * seed}),
    )
    assert ft.run(trial, seeds=4).bench_report.logged == {"baseline": {}, "idea": {"norm": 3.0}}
