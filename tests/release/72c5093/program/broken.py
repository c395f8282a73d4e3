from bowl import trial_with

trial = trial_with(None)
