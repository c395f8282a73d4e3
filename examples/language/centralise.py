"""The track's own optimiser, wrapped so that it centres each row of a gradient first."""

import fairtrial as ft


def centralising(params, cfg):
    def centre(*_):
        for param in params:
            if param.ndim == 2:
                param.grad -= param.grad.mean(dim=1, keepdim=True)

    optimizer = ft.build_optimizer(params, cfg)
    if cfg["centralise"]:
        optimizer.register_step_pre_hook(centre)
    return optimizer


idea = ft.Arm(optimizer=centralising, space={"centralise": True}, off={"centralise": False})
trial = ft.Trial(track="language", idea=idea)
