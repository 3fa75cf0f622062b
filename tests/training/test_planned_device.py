import json
from types import SimpleNamespace

import pytest
import torch
from conftest import CARDIAC

from octnnunet.errors import InputError
from octnnunet.training import train
from octnnunet.training.feeding import _kept_bytes
from octnnunet.training.request import Request


def test_a_gpus_plan_trains_on_the_cpu_only_if_that_is_asked_for(trained, monkeypatch):
    path = trained.plan_file(CARDIAC)
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"device": "cuda"}))
    monkeypatch.setattr(Request, "carry_out", lambda *_: None)
    for arguments in {"fold": 1}, {"fold": 0, "overwrite": True}, {"fold": "cv", "resume": True}:
        with pytest.raises(InputError, match="made for a GPU"):
            train(1, "octree", **arguments)
    assert train(1, "octree", 1, device="cpu")
    assert train(1, "octree", 0, only_validate=True)


def test_the_processes_of_several_gpus_keep_as_much_together_as_one_alone(monkeypatch):
    model = SimpleNamespace(device=torch.device("cuda"))
    alone = _kept_bytes(model)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert 8 * _kept_bytes(model) == pytest.approx(alone)
