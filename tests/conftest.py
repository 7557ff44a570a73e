import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """Tests name their files by relative paths, which also keeps messages comparable."""
    monkeypatch.chdir(tmp_path)
