import pytest

from fairtrial.calibration import trained


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(trained, "user_cache_path", lambda name: tmp_path / name)
    return tmp_path / "fairtrial"
